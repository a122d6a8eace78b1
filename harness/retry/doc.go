// Package retry is census's one policy for repeating an HTTP request, to the Hub or to a model server.
// A caller says what kind of outcome an attempt had, and this package decides whether and when there is another.
//
// After a 429, or a 503 with Retry-After, it waits as Retry-After and the Hub's RateLimit header ask, or else for
// pauses that double up to a minute. It gives up after 6 minutes, since the Hub's rate limits last 5, and then does
// not wait for that server for the next 6.
package retry
