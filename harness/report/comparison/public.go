package comparison

import (
	"path"
	"slices"
	"strings"

	"census/harness/evidence"
	"census/harness/redact"
)

// hidePlaces takes host names, paths and addresses out of what a table says of where it was measured.
func (t *Table) hidePlaces() {
	t.Protocol, t.Earlier = publicFields(t.Protocol), nil
	for section, settings := range t.Settings {
		t.Settings[section] = publicFields(settings)
	}
	if t.Apart != nil {
		for i, change := range t.Apart.Changes {
			t.Apart.Changes[i].From = publicFields(evidence.Fields{change.Field: change.From})[change.Field]
			t.Apart.Changes[i].To = publicFields(evidence.Fields{change.Field: change.To})[change.Field]
		}
	}
	for _, row := range t.Rows {
		row.Target, row.Varied = publicFields(row.Target), publicFields(row.Varied)
		row.Subject.Overrides = publicFields(row.Subject.Overrides)
		for i := range row.Jobs {
			job := &row.Jobs[i]
			job.Host = evidence.Host{}
			job.Provenance.Image = publicImage(job.Provenance.Image)
			job.Provenance.Effective = publicFields(job.Provenance.Effective)
		}
	}
}

func publicFields(fields evidence.Fields) evidence.Fields {
	if fields == nil {
		return nil
	}
	public := redact.Places(fields)
	for _, mayNameAHost := range []string{evidence.FieldHost, "url", "command"} {
		delete(public, mayNameAHost)
	}
	return public
}

// IsPublicImage reports whether an image is named by a registry that anyone can reach.
func IsPublicImage(image string) bool {
	registry, _, _ := strings.Cut(image, "/")
	return slices.Contains([]string{"ghcr.io", "docker.io", "quay.io", "nvcr.io"}, registry)
}

// publicImage keeps only the name and tag of an image from any other registry, whose host may be private.
func publicImage(image string) string {
	switch {
	case image == "" || IsPublicImage(image):
		return image
	case strings.ContainsAny(image[:1], "/~."): // A checkpoint's own folder of programs stands here too.
		return ""
	}
	return path.Base(image)
}
