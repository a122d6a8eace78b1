package source

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"census/harness/config"
	"census/harness/evidence/store"
	"census/harness/source/corpus"
	"census/harness/source/hub"
)

// corporaDir is the cache's folder of texts, each named by its SHA-256.
const corporaDir = "corpora"

var memberPattern = regexp.MustCompile(`(?i)^([^#]*\.zip(?:\?[^#]*)?)#(.+)$`)

// CachedCorpus is FetchCorpus where that would download nothing. Otherwise it returns the corpus as it is, and false.
func CachedCorpus(cfg *config.Config, text config.Corpus) (config.Corpus, bool) {
	if !text.Path.Remote() {
		return text, true
	}
	local := cachedPath(cfg, text)
	if content, err := os.ReadFile(local); err != nil || config.Digest(store.DigestOf(content)) != text.SHA256 {
		return text, false
	}
	text.Path = config.Path(local)
	return text, true
}

// cachedPath keeps the extension that marks a chat corpus.
func cachedPath(cfg *config.Config, text config.Corpus) string {
	extension := ".txt"
	if text.Chat() {
		extension = ".jsonl"
	}
	return filepath.Join(string(cfg.Cache), corporaDir, string(text.SHA256)+extension)
}

// FetchCorpus returns the corpus with a local path, downloading a URL or an hf:// address into the
// private cache. After ARCHIVE.zip#MEMBER, the text and its hash are that member's.
func FetchCorpus(
	ctx context.Context, cfg *config.Config, text config.Corpus, progress func(done, total int64),
) (config.Corpus, error) {
	if cached, ok := CachedCorpus(cfg, text); ok {
		return cached, nil
	}
	local := cachedPath(cfg, text)
	if err := saveCorpus(ctx, cfg, text, local, progress); err != nil {
		return text, fmt.Errorf("download %s: %w", hub.Redact(string(text.Path)), err)
	}
	text.Path = config.Path(local)
	return text, nil
}

func saveCorpus(
	ctx context.Context, cfg *config.Config, text config.Corpus, local string, progress hub.Progress,
) error {
	client, err := hub.New()
	if err != nil {
		return err
	}
	if _, err := store.Cache(cfg.Cache).Dir(corporaDir); err != nil {
		return err
	}
	url, member := string(text.Path), ""
	if parts := memberPattern.FindStringSubmatch(url); parts != nil {
		url, member = parts[1], parts[2]
	}
	if hub.IsAddress(url) {
		address, err := hub.ParseAddress(url)
		if err != nil {
			return err
		}
		url = client.URL(address)
	}
	if member != "" {
		return saveMember(ctx, client, url, member, text.SHA256, local)
	}
	if _, whole := CachedCorpus(cfg, text); !whole {
		if err := os.Remove(local); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	err = client.Save(ctx, url, string(text.SHA256), local, corpus.MaxBytes, progress)
	if errors.Is(err, hub.ErrTooLong) {
		return tooLong("it")
	}
	return err
}

func tooLong(what string) error {
	return fmt.Errorf("%s is over the limit of %d MiB for a corpus; name a shorter text", what, corpus.MaxBytes>>20)
}

// saveMember reads the archive's index and the one member, not the rest.
func saveMember(ctx context.Context, client *hub.Client, url, name string, sum config.Digest, local string) error {
	remote, err := client.Open(ctx, url)
	if err != nil {
		return err
	}
	defer func() { _ = remote.Close() }()
	archive, err := zip.NewReader(remote, remote.Size())
	if err != nil {
		return err
	}
	var names []string
	for _, member := range archive.File {
		names = append(names, member.Name)
		if member.Name != name {
			continue
		}
		if member.UncompressedSize64 > corpus.MaxBytes {
			return tooLong(name)
		}
		offset, err := member.DataOffset()
		if err != nil {
			return err
		}
		remote.Expect(offset + int64(member.CompressedSize64))
		content, err := readMember(member)
		if err != nil {
			return err
		}
		if got := store.DigestOf(content); config.Digest(got) != sum {
			return fmt.Errorf("%w: %s, not %s; sha256 is that of the text, not of the archive",
				hub.ErrCorrupt, got, sum)
		}
		return store.WriteFile(local, content, store.Private)
	}
	return fmt.Errorf("the archive has no %q (%s)", name, config.Suggest(name, names))
}

func readMember(member *zip.File) ([]byte, error) {
	content, err := member.Open()
	if err != nil {
		return nil, err
	}
	defer func() { _ = content.Close() }()
	return io.ReadAll(content)
}
