package schema

import (
	"reflect"
	"strings"

	"github.com/invopop/jsonschema"

	"census/harness/config"
	"census/harness/stage"
)

// variable may stand in any value.
const variable = `|\$\{\w+\}`

// ofConfig describes the spellings that config accepts. What depends on the engine is left to `census run --dry-run`.
func ofConfig(catalog stage.Catalog, comments func(reflect.Type, string) string) *jsonschema.Schema {
	reflector := &jsonschema.Reflector{
		Anonymous: true, DoNotReference: true, FieldNameTag: "yaml", RequiredFromJSONSchemaTags: true,
		LookupComment: func(t reflect.Type, field string) string {
			if field == "" {
				return "" // a type's comment is about the code, and a field's about the setting
			}
			return comments(t, field)
		},
	}
	of := func(value any) *jsonschema.Schema {
		schema := reflector.Reflect(value)
		schema.Version = ""
		return schema
	}
	pathOr := func(mapping any) *jsonschema.Schema { return anyOf(of(config.Path("")), of(mapping)) }
	reflector.Mapper = func(t reflect.Type) *jsonschema.Schema {
		switch reflect.Zero(t).Interface().(type) {
		case config.Duration:
			return &jsonschema.Schema{
				Type: "string", Pattern: `^(0|[\d.]+[dD]|([\d.]+([nuµmNUM]?[sS]|[mhMH]))+)$` + variable, Maximum: "0",
			}
		case config.Digest:
			return &jsonschema.Schema{Type: "string", Pattern: `^([sS][hH][aA]256:)?[0-9a-fA-F]{64}$` + variable}
		case config.Digests:
			return anyOf(of(config.Digest("")), of([]config.Digest{}))
		case config.Command, config.Names:
			return anyOf(of(""), of([]string{}))
		case config.Checkpoints:
			return byName(pathOr(config.Checkpoint{}))
		case config.Corpora:
			return anyOf(pathOr(config.Corpus{}), &jsonschema.Schema{Type: "array", Items: pathOr(config.Corpus{})},
				byName(pathOr(config.Corpus{})))
		case map[string]config.Section:
			sections := &jsonschema.Schema{
				Type: "object", Properties: jsonschema.NewProperties(), AdditionalProperties: jsonschema.FalseSchema,
			}
			for _, listed := range catalog.Stages {
				sections.Properties.Set(listed.Section, of(listed.Settings))
			}
			for _, definition := range catalog.Engines {
				if definition.ScoreSettings == nil {
					continue
				}
				for name, setting := range of(definition.ScoreSettings).Properties.FromOldest() {
					sections.Properties.Value("ppl").Properties.Set(name, setting)
				}
			}
			return sections
		}
		return nil
	}
	schema := reflector.Reflect(config.Config{})
	schema.Title = "census.yaml"
	schema.PatternProperties = map[string]*jsonschema.Schema{"^x-": {Description: "A place to define YAML anchors."}}
	for _, definition := range catalog.Engines {
		engine := schema.Properties.Value("engine")
		engine.Enum = append(engine.Enum, definition.Name)
	}
	var metrics []string
	for _, metric := range catalog.Metrics() {
		metrics = append(metrics, string(metric))
	}
	names := `(` + strings.Join(metrics, "|") + `|(prefill|decode)_tps_\d+)$` // A rate may name its depth.
	schema.Properties.Value("gates").PropertyNames = &jsonschema.Schema{Pattern: `^(\w+\.)?` + names}
	schema.Properties.Value("drift").Properties.Value("tolerance").
		PropertyNames = &jsonschema.Schema{Pattern: `^` + names}
	for setting := range schema.Properties.ValuesFromOldest() {
		walk(setting, allowSpellings)
	}
	return schema
}

// allowSpellings follows config, which reads every value from its text, and takes an empty one for the default.
func allowSpellings(s *jsonschema.Schema) {
	switch s.Type {
	case "":
	case "string":
		if s.Enum != nil {
			s.Type, s.Enum, s.AnyOf = "", nil, []*jsonschema.Schema{
				{Enum: s.Enum}, {Pattern: variable[1:], Extras: map[string]any{"type": []string{"string", "null"}}},
			}
		} else {
			widen(s, "number", "boolean", "null")
		}
	case "integer":
		s.Minimum, s.Pattern = "0", `^\d+(_\d+)*[kmKM]?$`+variable
		widen(s, "string", "null")
	case "number":
		s.Pattern = `^[-+]?[\d.]+([eE][-+]?\d+)?$` + variable
		widen(s, "string", "null")
	case "boolean":
		s.Pattern = `^(true|True|TRUE|false|False|FALSE|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF|[yYnN])$` + variable
		widen(s, "string", "null")
	default:
		widen(s, "null")
	}
}

func anyOf(schemas ...*jsonschema.Schema) *jsonschema.Schema {
	return &jsonschema.Schema{AnyOf: schemas}
}

func byName(value *jsonschema.Schema) *jsonschema.Schema {
	return &jsonschema.Schema{Type: "object", AdditionalProperties: value}
}
