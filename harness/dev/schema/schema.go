// Package schema generates the JSON Schemas in docs/schema from the types that read the config
// and write the evidence. Its test fails when those files are out of date, and rewrites them with -update.
package schema

import (
	"encoding/json"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/invopop/jsonschema"

	"census/harness/evidence"
	"census/harness/stage"
)

// Files gives each schema by its file name. Descriptions are the types' comments, read from the source under root.
func Files(root string, catalog stage.Catalog) (map[string][]byte, error) {
	comments, err := commentsUnder(root)
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for name, schema := range map[string]*jsonschema.Schema{
		"config.json": ofConfig(catalog, comments),
		"result.json": ofEvidence("census result", evidence.Result{}, comments),
		"run.json":    ofEvidence("census run record", evidence.Run{}, comments),
	} {
		content, err := json.MarshalIndent(schema, "", " ")
		if err != nil {
			return nil, err
		}
		files[name] = append(content, '\n')
	}
	return files, nil
}

// commentsUnder looks up the comment on a type, or on one of its fields.
func commentsUnder(root string) (func(reflect.Type, string) string, error) {
	var reader jsonschema.Reflector
	for _, folder := range []string{"/harness/config", "/harness/engine", "/harness/evidence", "/stages"} {
		if err := reader.AddGoComments("", root+folder); err != nil {
			return nil, err
		}
	}
	return func(t reflect.Type, field string) string {
		_, folder, _ := strings.Cut(t.PkgPath(), "/")
		key := strings.TrimSuffix(path.Join(root, folder)+"."+t.Name()+"."+field, ".")
		return strings.Join(strings.Fields(reader.CommentMap[key]), " ")
	}, nil
}

// ofEvidence allows fields that it does not know, since a later release may add some within a version.
func ofEvidence(title string, value any, comments func(reflect.Type, string) string) *jsonschema.Schema {
	reflector := jsonschema.Reflector{
		Anonymous: true, ExpandedStruct: true, AllowAdditionalProperties: true, LookupComment: comments,
		Mapper: func(t reflect.Type) *jsonschema.Schema {
			switch reflect.Zero(t).Interface().(type) {
			case evidence.Status:
				return oneOf(evidence.OK, evidence.Failed, evidence.Error, evidence.Skipped)
			case evidence.Verdict:
				return oneOf(evidence.VerdictPass, evidence.VerdictProvisional, evidence.VerdictFail,
					evidence.VerdictError, evidence.VerdictNotJudged)
			case evidence.Outcome:
				return oneOf(evidence.Pass, evidence.Fail, evidence.Warning, evidence.NotApplicable, evidence.Unchecked)
			case evidence.Retrieval:
				return oneOf(evidence.Hit, evidence.Miss, evidence.Truncated)
			case evidence.Severity:
				return oneOf(evidence.Harmless, evidence.Notable, evidence.Breaking)
			case evidence.Bound:
				return oneOf(evidence.Max, evidence.Min)
			}
			return nil
		},
	}
	schema := reflector.Reflect(value)
	schema.Title, schema.Properties.Value("schema").Const = title, evidence.Version
	walk(schema, func(s *jsonschema.Schema) {
		if s.Type == "array" || s.Type == "object" && s.Properties == nil { // Go writes an empty one as null
			widen(s, "null")
		}
	})
	return schema
}

func oneOf[S ~string](values ...S) *jsonschema.Schema {
	schema := &jsonschema.Schema{Type: "string"}
	for _, value := range values {
		schema.Enum = append(schema.Enum, value)
	}
	return schema
}

// widen lets a value have other types too.
func widen(s *jsonschema.Schema, types ...string) {
	s.Type, s.Extras = "", map[string]any{"type": append([]string{s.Type}, types...)}
}

// walk visits a schema and all within it.
func walk(s *jsonschema.Schema, visit func(*jsonschema.Schema)) {
	if s == nil {
		return
	}
	visit(s)
	within := slices.AppendSeq(append([]*jsonschema.Schema{s.Items, s.AdditionalProperties}, s.AnyOf...),
		maps.Values(s.Definitions))
	if s.Properties != nil {
		within = slices.AppendSeq(within, s.Properties.ValuesFromOldest())
	}
	for _, child := range within {
		walk(child, visit)
	}
}
