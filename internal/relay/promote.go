package relay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/task"
)

// Promotion says what Promote did.
type Promotion struct {
	Topics []string
	// Aborted counts the transactions that were open, once for each of their partitions.
	Aborted int
}

// Promote makes ordinary topics of the mirrors in options.Topics, or of all. With a Source, it first
// copies what they lack, and refuses if the source is still being written to. With force it does not
// refuse, and aborts the transactions that are open.
func Promote(ctx context.Context, options MirrorOptions, force bool) (Promotion, error) {
	lookupCtx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	topics, sources, err := mirrorSources(lookupCtx, newCluster(options.Target), options.Topics)
	if err != nil {
		return Promotion{}, err
	}
	for _, name := range options.Topics {
		if !topics.Has(name) {
			return Promotion{}, fmt.Errorf("there is no topic %q here", name)
		}
		if sources[name] == "" {
			return Promotion{}, fmt.Errorf("topic %q is not a mirror, or has been promoted already", name)
		}
	}
	if len(sources) == 0 {
		return Promotion{}, errors.New("no topic here is a mirror")
	}
	options.Topics, options.Once = slices.Sorted(maps.Keys(sources)), true
	if options.Source != nil {
		if err := catchUp(ctx, options, force); err != nil {
			return Promotion{}, fmt.Errorf("%w; nothing has been promoted", err)
		}
	}
	request := extension.MirrorPromoteRequest{AbortOpen: force}
	for _, name := range options.Topics {
		request.Topics = append(request.Topics, extension.TopicID(topics[name].ID))
	}
	ctx, cancel = context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	response, err := extension.MirrorPromote.Send(ctx, options.Target, request)
	if err != nil {
		return Promotion{}, fmt.Errorf("cannot promote: %w", err)
	}
	return Promotion{Topics: options.Topics, Aborted: response.Aborted}, nil
}

// catchUp copies the rest, and then watches the source for options.Interval.
func catchUp(ctx context.Context, options MirrorOptions, force bool) error {
	m := newMirror(options)
	defer m.hold.release()
	if err := m.run(ctx); err != nil || force {
		return err
	}
	reached := maps.Clone(m.agreed)
	if task.Sleep(ctx, options.Interval) != nil {
		return errInterrupted
	}
	plan, err := m.survey(ctx)
	if err == nil {
		err = plan.trouble
	}
	if err != nil {
		return err
	}
	for _, p := range plan.partitions {
		if p.goal > reached[p.key()].end {
			return fmt.Errorf("%s is still being written to at the source; stop its producers, or give up what they write with --force", &p.cursor)
		}
	}
	return m.commitPositions(ctx, plan)
}
