package scoring

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode"

	"census/harness/evidence"
)

func badConversation(line int, what string) *evidence.Problem {
	return evidence.Problemf(evidence.CauseBadInput, "line %d of the chat corpus %s", line, what).
		Then(`write each conversation, on a line of its own or in one array, as ` +
			`{"messages": [{"role": "user", "content": "…"}, {"role": "assistant", "content": "…"}]}`)
}

// parseConversations reads conversations that follow one another or lie in an array, however they are
// spread over lines. It never quotes the corpus in an error.
func parseConversations(text []byte) ([]conversation, error) {
	p := conversationParser{rest: text, line: 1}
	p.advance(0)
	for len(p.rest) > 0 {
		var err error
		if p.take('[') {
			err = p.readArray()
		} else {
			err = p.readConversation("")
		}
		if err != nil {
			return nil, err
		}
	}
	return p.conversations, nil
}

// conversationParser steps through an array itself, since encoding/json does not say on which line a value starts.
type conversationParser struct {
	// rest is the text that is left. It never starts with white space, and starts on this line.
	rest          []byte
	line          int
	conversations []conversation
}

// advance passes n bytes, and the white space after them.
func (p *conversationParser) advance(n int) {
	rest := bytes.TrimLeftFunc(p.rest[n:], unicode.IsSpace)
	p.line = p.lineAt(len(p.rest) - len(rest))
	p.rest = rest
}

func (p *conversationParser) lineAt(offset int) int {
	return p.line + bytes.Count(p.rest[:offset], []byte("\n"))
}

// take passes a character if it comes next.
func (p *conversationParser) take(character byte) bool {
	if len(p.rest) == 0 || p.rest[0] != character {
		return false
	}
	p.advance(1)
	return true
}

// readArray names an entry by its number too, since a whole array may be on one line.
func (p *conversationParser) readArray() error {
	for entry := 1; ; entry++ {
		if err := p.readConversation(fmt.Sprintf(" (entry %d of the array)", entry)); err != nil {
			return err
		}
		if p.take(']') {
			return nil
		}
		if !p.take(',') {
			return badConversation(p.line, fmt.Sprintf("lacks the comma or the ] after entry %d of the array", entry))
		}
	}
}

const notAConversation = "is not a JSON object with a list of messages"

// readConversation adds place to the description of a fault.
func (p *conversationParser) readConversation(place string) error {
	var r record
	decoder := json.NewDecoder(bytes.NewReader(p.rest))
	if err := decoder.Decode(&r); err != nil {
		return badConversation(p.line, notAConversation+place+p.describeBreak(err))
	}
	c, fault := r.normalise()
	if fault != "" {
		return badConversation(p.line, fault+place)
	}
	c.line = p.line
	p.conversations = append(p.conversations, c)
	p.advance(int(decoder.InputOffset()))
	return nil
}

// describeBreak names the line of a syntax error that lies below the conversation's first.
// It leaves out the library's own words, which quote the text.
func (p *conversationParser) describeBreak(err error) string {
	syntax, ok := errors.AsType[*json.SyntaxError](err)
	if !ok {
		return ""
	}
	line := p.lineAt(max(int(syntax.Offset)-1, 0))
	if line == p.line {
		return ""
	}
	return fmt.Sprintf(": the JSON breaks at line %d", line)
}
