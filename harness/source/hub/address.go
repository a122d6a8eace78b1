package hub

import (
	"cmp"
	"fmt"
	"io/fs"
	"net/url"
	"regexp"
	"strings"
)

const (
	scheme          = "hf://"
	datasetPrefix   = "datasets/"
	defaultRevision = "main"
)

// Address is hf://owner/repo[@revision][/path]. Once pinned, its revision reads name:commit,
// which no git ref can: the commit says what to fetch, and the name is what the cache files it under.
type Address struct {
	// Repo is owner/name, or datasets/owner/name.
	Repo string
	// Revision is a branch, a tag or a commit. Empty means main.
	Revision string
	// Commit is what Revision stands for, where that is known.
	Commit string
	Path   string
}

var (
	addressPattern = regexp.MustCompile(
		`^((?:datasets/)?\w[\w.-]*/\w[\w.-]*)(?:@(refs/(?:pr|convert)/[^/:]+|[^/:]+)(?::([0-9a-f]{40}))?)?(?:/(.*?))?/?$`)
	sha1Pattern   = regexp.MustCompile(`^[0-9a-f]{40}$`)
	sha256Pattern = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// IsAddress reports whether text is meant as an hf:// address.
func IsAddress(text string) bool {
	return len(text) >= len(scheme) && strings.EqualFold(text[:len(scheme)], scheme)
}

// ParseAddress reads an hf:// address. A slash in a revision is written %2F, except in refs/pr/N and refs/convert/NAME.
func ParseAddress(text string) (Address, error) {
	malformed := fmt.Errorf("%q is not an address on the Hub; write hf://owner/repo[@revision][/file]", Redact(text))
	if !IsAddress(text) {
		return Address{}, malformed
	}
	parts := addressPattern.FindStringSubmatch(text[len(scheme):])
	if parts == nil {
		return Address{}, malformed
	}
	revision, err := url.PathUnescape(parts[2])
	address := Address{Repo: parts[1], Revision: revision, Commit: parts[3], Path: parts[4]}
	if err != nil || revision != "" && !isLocal(revision) || address.Path != "" && !isLocal(address.Path) {
		return Address{}, malformed
	}
	return address, nil
}

var pagePattern = regexp.MustCompile(`^/([^/]+/[^/]+)(?:/(?:blob|tree)/([^/]+)(/.*)?)?/?$`)

// AddressOfPage turns the URL of a repository's page on the Hub, as a browser shows it, into
// an hf:// address. Any other text comes back as it is.
func (c *Client) AddressOfPage(text string) string {
	link, err := url.Parse(text)
	if err != nil || origin(link) != origin(c.endpoint) {
		return text
	}
	parts := pagePattern.FindStringSubmatch(link.EscapedPath())
	if parts == nil || strings.HasSuffix(parts[1], ".gguf") {
		return text
	}
	path, _ := url.PathUnescape(parts[3])
	return scheme + parts[1] + "@" + cmp.Or(parts[2], defaultRevision) + path
}

func (a Address) String() string {
	text := scheme + a.Repo
	if revision := strings.ReplaceAll(url.PathEscape(a.revision()), ":", "%3A"); a.Commit != "" &&
		a.Commit != revision {
		text += "@" + revision + ":" + a.Commit
	} else if a.Revision != "" {
		text += "@" + revision
	}
	return strings.TrimSuffix(text+"/"+a.Path, "/")
}

func (a Address) revision() string { return cmp.Or(a.Revision, defaultRevision) }

// typedRepo is the repository as the API and the cache name it: models/owner/name or datasets/owner/name.
func (a Address) typedRepo() string {
	if strings.HasPrefix(a.Repo, datasetPrefix) && strings.Count(a.Repo, "/") == 2 {
		return a.Repo
	}
	return "models/" + a.Repo
}

// isLocal reports whether a name stays within the folder that it is joined to.
func isLocal(name string) bool { return fs.ValidPath(name) && name != "." }

// Pinned is the address by its commit alone, where that is known, as people would type it.
func (a Address) Pinned() Address {
	return Address{Repo: a.Repo, Revision: cmp.Or(a.Commit, a.Revision), Path: a.Path}
}

// Page is where the public Hub shows a file or a folder. It never names a mirror, which may be private.
func (a Address) Page(isFolder bool) string {
	kind := "blob"
	if isFolder {
		kind = "tree"
	}
	return fmt.Sprintf("%s/%s/%s/%s/%s", defaultEndpoint, a.Repo, kind,
		url.PathEscape(a.Pinned().revision()), (&url.URL{Path: a.Path}).EscapedPath())
}
