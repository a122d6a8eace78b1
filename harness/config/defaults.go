package config

import (
	"gopkg.in/yaml.v3"

	"census/harness/evidence"
)

// Default gives a stage's setting a value, or a list of them, unless the file has one.
// It must come before the stage reads its settings, and does not count as listing the stage.
func (c *Config) Default(stage, key string, asList bool, values ...string) {
	node := &yaml.Node{Kind: yaml.SequenceNode}
	for _, value := range values {
		node.Content = append(node.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: value})
	}
	if !asList {
		node = node.Content[0]
	}
	if c.defaults == nil {
		c.defaults = map[string]*yaml.Node{}
	}
	if c.defaults[stage] == nil {
		c.defaults[stage] = &yaml.Node{Kind: yaml.MappingNode}
	}
	c.defaults[stage].Content = append(c.defaults[stage].Content,
		&yaml.Node{Kind: yaml.ScalarNode, Value: key, Line: 1}, node)
}

// PackedCorpus is a corpus of which this host has only the tokens, in a pack.
func PackedCorpus(name string, digest evidence.Digest, chat bool) Corpus {
	return Corpus{Name: name, SHA256: Digest(digest), ScoreOnly: true, holdsConversations: chat}
}
