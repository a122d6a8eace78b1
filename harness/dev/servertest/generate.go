package servertest

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// Thinking is how a server marks a model's thoughts.
type Thinking int

// The ways that servers do it.
const (
	Apart Thinking = iota
	Tagged
	Unmarked
)

// templateTokens is what the chat template adds.
const templateTokens = 7

// shortBudget is reached by the control of stage api, and not by a request that ends on a stop string.
const shortBudget = 48

var questionPattern = regexp.MustCompile(`What is the secret code of the (\w+) door`)

func count(word string, words int) (tokens []string) {
	for i := range words {
		tokens = append(tokens, fmt.Sprintf(" %s%c%c", word, 'a'+i/26%26, 'a'+i%26))
	}
	return tokens
}

// say is all that the model has to say, its thoughts first.
func (s *Server) say(prompt []string) (thoughts, answer []string) {
	text := strings.Join(prompt[max(0, len(prompt)-cmp.Or(s.Reach, len(prompt))):], "")
	switch question := questionPattern.FindStringSubmatch(text); {
	case s.has("loops"):
		return nil, slices.Repeat([]string{" and", " so"}, s.Context)
	case question != nil:
		answer = tokenize("I cannot tell.")
		if code := regexp.MustCompile(question[1] + ` door is (\d+)`).FindStringSubmatch(text); code != nil &&
			!s.has("ignores the prompt") {
			answer = tokenize("It is " + code[1] + ".")
		}
		switch {
		case s.has("lists every code"):
			answer = tokenize(strings.Join(regexp.MustCompile(`door is \d+`).FindAllString(text, -1), ", "))
		case s.has("never ends"):
			answer = append(answer, count("more", s.Context)...)
		case s.has("is wordy"):
			answer = append(answer, count("more", 300)...)
		}
		return count("hm", s.Thinks), answer
	case strings.Contains(text, "snow"):
		return nil, []string{"Yes"}
	case s.has("never repeats"):
		return nil, count(fmt.Sprint(s.requests), 100)
	case s.reloaded:
		return nil, count("other", 100)
	}
	return nil, count("n", 100)
}

func (s *Server) refuseGeneration(in request, prompt int) *refusal {
	switch {
	case in.Temperature == 0 && s.has("divides by temperature"):
		return &refusal{http.StatusInternalServerError, "division by zero"}
	case in.Temperature < 0 && !s.has("takes temperature -1"), in.Temperature > 3,
		in.Temperature > 2 && !s.has("takes temperature 2.5"):
		s.down = s.has("dies of a bad temperature")
		return &refusal{http.StatusBadRequest, "temperature is out of range"}
	case prompt == 0 && s.has("breaks on an empty prompt"):
		return &refusal{http.StatusInternalServerError, "index out of range"}
	case prompt+in.MaxTokens > s.Context && !s.has("cuts long prompts"):
		s.down = s.has("dies of a long prompt")
		return &refusal{http.StatusBadRequest, "this model's maximum context length is exceeded"}
	case s.Memory > 0 && prompt > s.Memory:
		s.down = s.has("dies for want of memory")
		return &refusal{http.StatusInternalServerError, "HIP out of memory"}
	}
	return nil
}

func (s *Server) generate(in request) any {
	prompt := tokenize(in.Prompt)
	if len(in.Messages) > 0 {
		prompt = append(count("template", templateTokens), tokenize(in.Messages[0].Content)...)
	}
	if in.Stop != nil && in.MaxTokens < shortBudget && s.has("dies of a stop on the last token") {
		s.down = true
	}
	if refused := s.refuseGeneration(in, len(prompt)); refused != nil {
		return *refused
	}
	prompt = prompt[max(0, len(prompt)-s.Context):]
	shared := 0
	for shared < min(len(prompt), len(s.cached)) && prompt[shared] == s.cached[shared] {
		shared++
	}
	s.cached, s.prefills = prompt, s.prefills+len(prompt)-shared

	thoughts, answer := s.say(prompt)
	if s.Thinking == Tagged {
		thoughts = slices.Concat([]string{"<think>"}, thoughts, []string{"</think>"})
	}
	said, finish := slices.Concat(thoughts, answer), "stop"
	if s.has("overruns the budget") {
		in.MaxTokens++
	}
	if len(said) > in.MaxTokens || s.has("always says length") {
		said, finish = said[:min(len(said), in.MaxTokens)], "length"
	}
	s.generated += len(said)
	usage := object{
		"prompt_tokens": len(prompt), "completion_tokens": len(said), "total_tokens": len(prompt) + len(said),
	}
	if s.has("total leaves out the prompt") {
		usage["total_tokens"] = len(said)
	}
	reasoning := ""
	if n := min(len(said), len(thoughts)); s.Thinking == Apart {
		reasoning, said = strings.Join(said[:n], ""), said[n:]
	}
	text, finish := s.applyStops(in, said, finish)
	if len(prompt) >= s.ReasonsFrom {
		finish = cmp.Or(s.Reasons[finish], finish)
	}

	choice := object{"text": text, "finish_reason": finish}
	if len(in.Messages) > 0 {
		key := map[bool]string{false: "message", true: "delta"}[in.Stream]
		choice = object{key: object{"content": text, "reasoning_content": reasoning}, "finish_reason": finish}
	}
	if len(prompt) >= s.AnswersAsFrom {
		in.Model = cmp.Or(s.AnswersAs, in.Model)
	}
	reply := object{"model": in.Model, "choices": []object{choice}, "usage": usage}
	if in.Stream {
		return events{reply}
	}
	return reply
}

func (s *Server) applyStops(in request, said []string, finish string) (string, string) {
	text := strings.Join(said, "")
	_, isString := in.Stop.(string)
	if s.has("ignores stop") || isString && s.has("ignores a stop that is no list") {
		return text, finish
	}
	cut, end := -1, 0
	for _, stop := range stringsOf(in.Stop) {
		at := strings.Index(text, stop)
		switch {
		case at < 0 && s.has("cuts at a missing stop"):
			return "", "stop"
		case at < 0, stop == "" && !s.has("cuts at an empty stop"):
		case cut < 0 || at < cut && !s.has("cuts at the first stop listed"):
			cut, end = at, at+len(stop)
		}
	}
	switch {
	case cut < 0:
		return text, finish
	case in.Stream && s.has("stream leaks the stop"):
		return text[:end-1], "stop"
	case end > len(text)-len(said[len(said)-1]) && s.has("budget wins over stop"):
		return text[:cut], finish
	}
	return text[:cut], "stop"
}
