// Package redact keeps secrets and home folders out of what census stores and shows.
package redact

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
)

// Mask stands where a secret was.
const Mask = "[redacted]"

var (
	// Some words suggest a secret anywhere in a name. Others must end it, so that MAX_TOKENS and KEY_LENGTH are none.
	secretName = regexp.MustCompile(`(?i)secret|passw(or)?d|passphrase|credential|cookie|(api|access)[-_]?key|` +
		`(^|[-_])(keys?|token|pass|pw|pat|auth|authorization|bearer)([-_]?\d+)?$`)
	// In these names the word means a piece of text, a step or an index. Such a knob can move the numbers.
	engineName = regexp.MustCompile(`(?i)(^|[-_])(` +
		`(per|bos|eos|eot|pad|unk|sep|mask|stop|start|end|first|last|next|special|image|think)[-_]token|` +
		`(single|multi|one|two|first|second|forward|fusion)[-_]pass|(cache|sort|input|text|prompt|quant\w*)[-_]keys?)$`)
)

// IsSecret reports whether a variable, flag or parameter of this name holds a key, a token or a password.
func IsSecret(name string) bool { return secretName.MatchString(name) && !engineName.MatchString(name) }

var (
	// These words suggest a secret in the middle of a name too, if the value is no number, switch or path.
	secretWord  = regexp.MustCompile(`(?i)(^|[-_])(\w*token|key|auth\w*)($|[-_])`)
	secretValue = regexp.MustCompile(`^[\w+=.-]*[a-zA-Z][\w+/=.-]*$`)
)

func holdsSecret(name, value string) bool {
	const shortest = 8
	return IsSecret(name) ||
		len(value) >= shortest && secretWord.MatchString(name) && !engineName.MatchString(name) &&
			secretValue.MatchString(value)
}

var (
	// A password may hold a slash, but digits before one are a port.
	urlUser      = regexp.MustCompile(`(://)(?:[^/\s]+|[^/\s:]*:\d*[^\d/\s]\S*)@`)
	urlParameter = regexp.MustCompile(`[?&][\w.-]+=[^&\s"']+`)
	bareProxy    = regexp.MustCompile(`^[^/\s]+@`)
)

// URLs hides the user and password of every URL in the text, and the parameters that are named like a secret.
func URLs(text string) string {
	if !strings.Contains(text, "://") {
		return text
	}
	text = urlUser.ReplaceAllString(text, "${1}"+Mask+"@")
	return urlParameter.ReplaceAllStringFunc(text, func(parameter string) string {
		if name, _, _ := strings.Cut(parameter, "="); IsSecret(name[1:]) {
			return name + "=" + Mask
		}
		return parameter
	})
}

// Value gives as much of a variable's or a flag's value as may be stored or shown.
func Value(name, value string) string {
	switch {
	case holdsSecret(name, value):
		return Mask
	case strings.HasSuffix(strings.ToLower(name), "proxy"): // which may be written without a scheme
		value = bareProxy.ReplaceAllString(value, Mask+"@")
	}
	return URLs(value)
}

var homeFolder = sync.OnceValue(func() *regexp.Regexp {
	const within = `[^\s/:'",;=]`
	homes := `(?:/var)?/(?:home|Users)/` + within + `+`
	home, _ := os.UserHomeDir()
	resolved, _ := filepath.EvalSymlinks(home)
	for _, own := range []string{home, resolved} {
		own = strings.TrimRight(own, "/")
		if own != "" {
			homes = regexp.QuoteMeta(own) + "|" + homes
		}
	}
	return regexp.MustCompile(`(^|[\s:='"(,\[]|file://)(?:` + homes + `)($|[\s/:'",;)\]])`)
})

// Home writes a tilde for this user's home folder, and for any other under /home or /Users.
func Home(text string) string {
	if !strings.Contains(text, "/") {
		return text
	}
	return homeFolder().ReplaceAllString(text, "${1}~${2}")
}
