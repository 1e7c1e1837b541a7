package console

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cordwood/cordwood/internal/browse"
)

const (
	// maxAnswers is how many answers are worked on at once. Others wait, and each has answerTimeout in all.
	maxAnswers    = 8
	answerTimeout = 15 * time.Second
	rowsPerPage   = 50
)

// handler serves a route that needs a sign-in.
type handler func(http.ResponseWriter, visit)

// routes are all that need a sign-in. The JSON under /console/ is for the pages of the same release, and free to change.
func routes() map[string]handler {
	return map[string]handler{
		"/{$}":                       serveIndex,
		"/console/assets/{name...}":  serveAsset,
		"/console/api/cluster":       answering(visit.cluster),
		"/console/api/activity":      answering(visit.activity),
		"/console/api/findings":      answering(visit.findings),
		"/console/api/topics":        answering(visit.topics),
		"/console/api/partitions":    answering(visit.partitions),
		"/console/api/settings":      answering(visit.settings),
		"/console/api/segments":      answering(visit.segments),
		"/console/api/records":       answering(visit.records),
		"/console/api/groups":        answering(visit.groups),
		"/console/api/group-offsets": answering(visit.groupOffsets),
		"/console/api/group-members": answering(visit.groupMembers),
	}
}

// Routes returns the patterns of the routes that need a sign-in, so that a test can see to it that each refuses somebody.
func Routes() []string { return slices.Sorted(maps.Keys(routes())) }

// refusalError is an error with a status other than 503.
type refusalError struct {
	status  int
	message string
}

func (e *refusalError) Error() string { return e.message }

func refuse(status int, format string, args ...any) error {
	return &refusalError{status, fmt.Sprintf(format, args...)}
}

// answering sends an answer as JSON, and an error as a line of text.
func answering[Answer any](answer func(visit) (Answer, error)) handler {
	return func(w http.ResponseWriter, v visit) {
		// Another site could not read the answer, but could have the work done with its visitor's sign-in.
		if site := v.Header.Get("Sec-Fetch-Site"); site == "cross-site" || site == "same-site" {
			writeLines(w, http.StatusForbidden, "This is for the console's own pages.")
			return
		}
		result, err := inTurn(v, answer)
		if refusal, refused := errors.AsType[*refusalError](err); refused {
			writeLines(w, refusal.status, refusal.message)
		} else if err != nil {
			writeLines(w, http.StatusServiceUnavailable, browse.Explain(err))
		} else {
			writeHeader(w, http.StatusOK, "application/json")
			_ = json.NewEncoder(w).Encode(result) // It fails only if the client has gone.
		}
	}
}

// inTurn gives its token back before the answer is sent, so a client that does not read holds up no other.
func inTurn[Answer any](v visit, answer func(visit) (Answer, error)) (none Answer, _ error) {
	ctx, cancel := context.WithTimeout(v.Context(), answerTimeout)
	defer cancel()
	select {
	case v.busy <- struct{}{}:
		defer func() { <-v.busy }()
	case <-ctx.Done():
		return none, errors.New("the console is busy with other requests")
	}
	v.Request = v.WithContext(ctx)
	return answer(v)
}

// number reads a parameter that must lie between 0 and limit. It is 0 if it is missing.
func (v visit) number(name string, limit int64) (int64, error) {
	text := cmp.Or(v.query.Get(name), "0")
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n > limit {
		return 0, refuse(http.StatusBadRequest, "The %s must be a whole number from 0 to %d, not %.40q.", name, limit, text)
	}
	return n, nil
}

// search returns the test that the names in a list must pass.
func (v visit) search() func(name string) bool {
	wanted := strings.ToLower(strings.TrimSpace(v.query.Get("search")))
	return func(name string) bool { return strings.Contains(strings.ToLower(name), wanted) }
}

// table is one page of a list.
type table[Row any] struct {
	Rows  []Row `json:"rows"`
	Total int   `json:"total"`
	// Page counts from 1.
	Page    int `json:"page"`
	PerPage int `json:"per_page"`
}

// pageNumber counts from 1. Anything else that a link may hold means the first.
func (v visit) pageNumber() int {
	page, _ := strconv.ParseInt(v.query.Get("page"), 10, 32)
	return max(int(page), 1)
}

// pageOf returns the page that the request names, or the last. It shares its rows with the list.
func pageOf[Row any](v visit, rows []Row) table[Row] {
	page := min(v.pageNumber(), (max(len(rows), 1)-1)/rowsPerPage+1)
	t := table[Row]{Rows: rows[(page-1)*rowsPerPage : min(page*rowsPerPage, len(rows))], Total: len(rows), Page: page, PerPage: rowsPerPage}
	if t.Rows == nil {
		t.Rows = []Row{}
	}
	return t
}

// sortColumn returns the column that the request sorts by. A minus before it means descending.
func (v visit) sortColumn() string { return strings.TrimPrefix(v.query.Get("sort"), "-") }

// sortRows takes rows in the order that breaks ties, and leaves it for a column that it does not know.
func sortRows[Row any](v visit, rows []Row, columns map[string]func(a, b Row) int) {
	compare, descending := columns[v.sortColumn()], strings.HasPrefix(v.query.Get("sort"), "-")
	switch {
	case compare == nil:
	case descending:
		slices.SortStableFunc(rows, func(a, b Row) int { return compare(b, a) })
	default:
		slices.SortStableFunc(rows, compare)
	}
}

func by[Row any, Key cmp.Ordered](key func(Row) Key) func(a, b Row) int {
	return func(a, b Row) int { return cmp.Compare(key(a), key(b)) }
}
