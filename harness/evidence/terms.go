package evidence

import "slices"

// Terms are what a config asked when it was run. They are enough to judge its results again without it.
type Terms struct {
	// Place is the digest of the way from the results folder to the config file. It stays the same when both move.
	Place Digest `json:"place"`
	// Checkpoints, Corpora and Gates are all of the config's, whether or not the run chose them.
	Checkpoints []Listing `json:"checkpoints"`
	Corpora     []string  `json:"corpora,omitempty"`
	Gates       []Limit   `json:"gates,omitempty"`
}

// Listing is one checkpoint of a config.
type Listing struct {
	Name string `json:"name"`
	// Source is its hf:// address at the commit that was used, or else the last element of its path.
	Source string `json:"source,omitempty"`
	// Files is the digest of the hashes of its files, where those were known.
	Files Key `json:"files,omitempty"`
	// Unhashed marks local files that had not been read since they last changed.
	Unhashed bool `json:"unhashed,omitempty"`
	// Compared is set for a candidate whose engine can compare its settings with the reference's.
	Compared bool `json:"compared,omitempty"`
	// Accept names the faults that the config lets pass.
	Accept []string `json:"accept,omitempty"`
}

// Limit is one bound of a gate, on a stage that has its metric.
type Limit struct {
	Stage  Stage   `json:"stage"`
	Metric Metric  `json:"metric"`
	Bound  Bound   `json:"bound"`
	Limit  float64 `json:"limit"`
	// Optional is set where a checkpoint can pass without a result of this stage.
	Optional bool `json:"optional,omitempty"`
}

// Listing finds a checkpoint by name.
func (t *Terms) Listing(name string) (Listing, bool) {
	i := slices.IndexFunc(t.Checkpoints, func(listing Listing) bool { return listing.Name == name })
	if i < 0 {
		return Listing{}, false
	}
	return t.Checkpoints[i], true
}

// FilesKey is the digest of some files' roles and hashes. It is empty where there are none.
func FilesKey(files []File) Key {
	if len(files) == 0 {
		return ""
	}
	return KeyOf("", Subject{Files: files}, nil)
}
