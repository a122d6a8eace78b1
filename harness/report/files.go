package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"census/harness/evidence"
	"census/harness/report/comparison"
	"census/harness/source/hub"
)

// rowFile is one file of a row's weights.
type rowFile struct {
	evidence.File
	row *comparison.Row
}

// filesOf lists each file of weights once.
func filesOf(t *comparison.Table) (files []rowFile) {
	for _, row := range t.Rows {
		for _, file := range row.Subject.Files {
			role, _, _ := strings.Cut(file.Role, ".")
			listed := slices.ContainsFunc(files, func(f rowFile) bool {
				return f.SHA256 == file.SHA256 && f.Name == file.Name
			})
			if role == evidence.RoleWeights && !listed {
				files = append(files, rowFile{file, row})
			}
		}
	}
	return files
}

// filesGrid has the exact size and the whole hash of every file. It is nil where census read none.
func filesGrid(t *comparison.Table) []column {
	files := filesOf(t)
	if len(files) == 0 {
		return nil
	}
	return []column{
		columnOf("file", false, files, func(f rowFile) cell {
			return cell{Text: cmp.Or(f.Name, f.Role), link: linkTo(f.row, f.Name)}
		}),
		columnOf(titleName, false, files, func(f rowFile) cell { return nameCell(f.row) }),
		columnOf("bytes", true, files, func(f rowFile) cell { return cell{Text: count(f.Bytes)} }),
		columnOf("SHA-256", false, files, func(f rowFile) cell { return cell{Text: string(f.SHA256), code: true} }),
	}
}

func isPacked(row *comparison.Row) bool { return row.Subject.Overrides[evidence.FieldPack] != "" }

// linkTo gives the Hub's page of one of a row's files, or with no name that of the whole checkpoint.
// It is empty for a local file, and for a file that a pack stands for.
func linkTo(row *comparison.Row, name string) string {
	address, err := hub.ParseAddress(row.Source)
	if err != nil || isPacked(row) {
		return ""
	}
	last := address.Path[strings.LastIndex(address.Path, "/")+1:]
	isFolder := !slices.ContainsFunc(row.Subject.Files, func(f evidence.File) bool { return f.Name == last })
	if name == "" {
		return address.Page(isFolder)
	}
	folder := strings.TrimSuffix(address.Path, last)
	if isFolder {
		folder = strings.TrimPrefix(address.Path+"/", "/")
	}
	address.Path = folder + name
	return address.Page(false)
}

// recipeGrid is nil where no row has a recipe, as in the evidence of earlier releases.
func recipeGrid(t *comparison.Table) []column {
	rows := slices.DeleteFunc(slices.Clone(t.Rows), func(row *comparison.Row) bool { return row.Recipe == nil })
	if len(rows) == 0 {
		return nil
	}
	return filled(
		columnOf(titleName, false, rows, nameCell),
		columnOf("recipe", false, rows, func(row *comparison.Row) cell { return cell{Text: row.Recipe.Name} }),
		columnOf("bpw", true, rows, bitsCell),
		columnOf("tensor types, by size", false, rows, func(row *comparison.Row) cell { return typesCell(row.Recipe) }),
		columnOf("importance matrix", false, rows, func(row *comparison.Row) cell {
			return importanceCell(row.Recipe.Importance)
		}),
	)
}

func typesCell(recipe *evidence.Recipe) cell {
	var total int64
	for _, bytes := range recipe.Bytes {
		total += bytes
	}
	kinds := slices.SortedFunc(maps.Keys(recipe.Bytes), func(a, b string) int {
		return cmp.Or(cmp.Compare(recipe.Bytes[b], recipe.Bytes[a]), cmp.Compare(a, b))
	})
	for i, kind := range kinds {
		if share := float64(recipe.Bytes[kind]) / float64(max(total, 1)); share < 0.01 {
			kinds[i] += " under 1%"
		} else {
			kinds[i] += " " + wholePercent(share)
		}
	}
	return cell{Text: strings.Join(kinds, ", ")}
}

func importanceCell(importance *evidence.Importance) cell {
	if importance == nil {
		return cell{Text: "none recorded"}
	}
	text := cmp.Or(importance.File, "yes")
	if importance.Dataset != "" {
		text += ", from " + importance.Dataset
	}
	if importance.Chunks > 0 {
		text += fmt.Sprintf(", %s chunks", count(importance.Chunks))
	}
	return cell{Text: text}
}
