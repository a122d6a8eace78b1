package evidence

// Retrieval is how one retrieval case ended.
type Retrieval string

// The ends of a retrieval case.
const (
	Hit       Retrieval = "hit"
	Miss      Retrieval = "miss"
	Truncated Retrieval = "out_of_tokens"
)

// Case is one question about one needle. Under one protocol every checkpoint gets the same cases.
type Case struct {
	// Name is unique in a result and pairs cases across results.
	Name string `json:"name"`
	// Haystack is shared by the cases asked of one text. They are not independent, so it is the unit of statistics.
	Haystack string `json:"haystack"`
	// Depth is the prompt's length in tokens.
	Depth int `json:"depth"`
	// Position is the share of the haystack that lies before the needle.
	Position float64   `json:"position"`
	Outcome  Retrieval `json:"outcome"`
}

// Answer is what the model said in one case. It may quote the haystack, so it is kept apart.
type Answer struct {
	Case string `json:"case"`
	Want string `json:"want"`
	Got  string `json:"got"`
}
