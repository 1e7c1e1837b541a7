// ListTransactions, versions 0 to 2. Version 1 filters by the time since a transaction began, and 2 by a
// pattern that the whole id must match.

package api

import (
	"cmp"
	"context"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/group"
)

func (c call) listTransactions(ctx context.Context, request *kmsg.ListTransactionsRequest) *kmsg.ListTransactionsResponse {
	response := kmsg.NewPtrListTransactionsResponse()
	pattern, err := wholeMatch(request.TransactionalIDPattern)
	if err != nil {
		response.ErrorCode = c.code(kerr.InvalidRegularExpression)
		return response
	}
	all, err := c.transactions.List(ctx)
	if response.ErrorCode = c.code(err); err != nil {
		return response
	}
	states, producerIDs := slices.Compact(slices.Sorted(slices.Values(request.StateFilters))), slices.Sorted(slices.Values(request.ProducerIDFilters))
	for _, state := range states {
		if !slices.Contains(kmsg.TransactionStateStrings(), state) {
			response.UnknownStateFilters = append(response.UnknownStateFilters, state)
		}
	}
	for _, found := range all {
		longEnough := request.DurationFilterMillis < 0 || c.began.UnixMilli()-found.StartedMs > request.DurationFilterMillis
		if longEnough && admits(states, found.State.String()) && admits(producerIDs, found.Producer.ID) &&
			c.holds(opDescribe, onTransactionalID, found.TransactionalID) &&
			(pattern == nil || pattern.MatchString(found.TransactionalID)) {
			response.TransactionStates = append(response.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
				TransactionalID: found.TransactionalID, ProducerID: found.Producer.ID, TransactionState: found.State.String(),
			})
		}
	}
	slices.SortFunc(response.TransactionStates, func(a, b kmsg.ListTransactionsResponseTransactionState) int {
		return cmp.Compare(a.TransactionalID, b.TransactionalID)
	})
	return response
}

// admits reports whether a sorted filter is empty or has the value.
func admits[Value cmp.Ordered](filter []Value, value Value) bool {
	_, found := slices.BinarySearch(filter, value)
	return found || len(filter) == 0
}

// wholeMatch returns nil for no pattern.
func wholeMatch(pattern *string) (*regexp.Regexp, error) {
	if pattern == nil || *pattern == "" {
		return nil, nil
	}
	// Alone first, or a stray parenthesis could pair with one of the wrapper's.
	if err := group.CheckRegex(*pattern); err != nil {
		return nil, err
	}
	return regexp.Compile("^(?:" + *pattern + ")$")
}
