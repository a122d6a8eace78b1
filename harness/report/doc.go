// Package report prints comparisons and histories: to a terminal, as Markdown, CSV or JSON,
// and as a page. All of them draw on one model, from package comparison, and each
// keeps other people's text from being taken for markup.
//
// Markup is escaped, control characters are spelled out, and a CSV cell that a spreadsheet would run starts with an
// apostrophe.
//
// The page holds the test of every pair of rows, computed from each row's block sums. Its script then does no
// statistics, and the records of all rows are never in memory at once. Only sorting, hiding and comparing rows need
// the script.
//
// Each chart of a card has its own background and follows the browser's colour scheme, because the Hub and GitHub
// choose an image by theme in different ways. llama.cpp names its build only when it serves. A card of ref and cand
// alone therefore has the version in the library's file name, if there is one, and the digest of the image or
// programs.
package report
