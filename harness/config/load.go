package config

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"census/harness/evidence"
)

// Limits on a config, far above any real one. They hold with aliases expanded.
const (
	maxBytes  = 1 << 20
	maxDepth  = 32
	maxValues = 100_000
)

// Load reads a config. The error is for a file that cannot be read as YAML at
// all. Mistakes within it wait in Err, so that engines and stages can add theirs.
func Load(path string) (*Config, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no %s; write one with `census init`, or name another with -c", path)
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// ID tells apart configs that share a results folder, without giving away a path.
// It is the same by whichever symlinks a shell and a timer reach the folder.
func (c *Config) ID() evidence.Digest {
	dir, _ := filepath.EvalSymlinks(c.Dir)
	sum := sha256.Sum256([]byte(filepath.Join(cmp.Or(dir, c.Dir), filepath.Base(c.File))))
	return evidence.Digest(hex.EncodeToString(sum[:]))
}

// Parse is Load for content that is already in memory.
func Parse(path string, data []byte) (*Config, error) {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	root, err := parseYAML(data)
	if err != nil {
		return nil, Problems{syntaxProblem(path, err)}
	}
	c := &Config{
		Results:  Path(filepath.Join(dir, "results")),
		ReuseFor: Duration(7 * day),
		source: source{
			File: path, Dir: dir, lines: map[string]int{}, origins: map[string]string{}, hints: map[string]string{},
		},
	}
	if cache, err := os.UserCacheDir(); err == nil {
		c.Cache = Path(filepath.Join(cache, "census"))
	}
	c.decode("", root, reflect.ValueOf(c).Elem())
	c.validate()
	return c, nil
}

func parseYAML(data []byte) (*yaml.Node, error) {
	if len(data) > maxBytes {
		return nil, errors.New("a config is at most 1 MiB; check that -c names the right file")
	}
	var document, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	if err := decoder.Decode(&document); err != nil && !errors.Is(err, io.EOF) {
		if strings.Contains(err.Error(), "exceeded max depth") { // the library's own limit, which is far higher
			return nil, errTooLarge
		}
		if bytes.Contains(data, []byte("```")) {
			return nil, fmt.Errorf("%w; if it was copied from a page, remove the ``` lines", err)
		}
		if before, _, found := bytes.Cut(data, []byte("\u00a0")); found {
			return nil, fmt.Errorf(
				"%w; line %d has a no-break space, as text copied from a page does, so type a plain one",
				err, 1+bytes.Count(before, []byte("\n")))
		}
		return nil, fmt.Errorf("%w; check the indentation (spaces, not tabs) and quotes there", err)
	}
	if len(document.Content) == 0 || document.Content[0].Kind != yaml.MappingNode {
		return nil, errors.New("this file holds no settings; `census init` writes an example")
	}
	if err := decoder.Decode(&second); !errors.Is(err, io.EOF) && (err != nil || second.Content[0].Tag != "!!null") {
		return nil, fmt.Errorf("line %d: a second YAML document starts here; remove the ---", second.Line)
	}
	return document.Content[0], new(expanded).add(document.Content[0], 0)
}

var errTooLarge = fmt.Errorf("a config holds at most %d values, nested %d deep, and 1 MiB with its aliases expanded; "+
	"look for an alias or a bracket that repeats itself", maxValues, maxDepth)

// expanded is the size of a config with its aliases written out.
type expanded struct{ values, bytes int }

func (e *expanded) add(node *yaml.Node, depth int) error {
	e.values++
	e.bytes += len(resolved(node).Value)
	if e.values > maxValues || e.bytes > maxBytes || depth > maxDepth {
		return fmt.Errorf("line %d: %w", node.Line, errTooLarge)
	}
	for _, child := range resolved(node).Content {
		if err := e.add(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

var syntaxPattern = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

func syntaxProblem(path string, err error) Problem {
	parts := syntaxPattern.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	return Problem{File: path, Line: max(line, 1), Message: parts[2]}
}
