package replica

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/metadata"
)

// quorumTimeout is how long a change waits for the quorum.
const quorumTimeout = 10 * time.Second

// patience bounds a change in a cluster. A lone broker waits for nothing but its disks.
func (m *Manager) patience() (context.Context, context.CancelFunc) {
	if m.node == nil {
		return context.WithCancel(context.Background())
	}
	return context.WithTimeout(m.node.ctx, quorumTimeout)
}

// commit makes edits durable, all or none. It leaves the logs and the served image as they are.
func (m *Manager) commit(ctx context.Context, edits ...metadata.Edit) (*metadata.Image, error) {
	if m.node == nil {
		return m.store.Commit(edits...)
	}
	ctx, cancel := context.WithTimeout(ctx, quorumTimeout)
	defer cancel()
	return m.node.Quorum.Commit(ctx, edits...)
}

// catchUp returns an image with the changes that clients have made through other brokers. It leaves the logs and the
// served image as they are.
func (m *Manager) catchUp(ctx context.Context) (*metadata.Image, error) {
	if m.node == nil {
		return m.store.Image(), nil // A store that has failed still lets a plan be checked.
	}
	return m.node.Quorum.CatchUp(ctx)
}

// CatchUp returns an image that has every change which was committed before the call, once this broker has
// acted on it.
func (m *Manager) CatchUp() (*metadata.Image, error) {
	if m.node == nil {
		return m.Image(), nil
	}
	ctx, cancel := m.patience()
	defer cancel()
	if _, err := m.catchUp(ctx); err != nil {
		return nil, err
	}
	_ = m.settle(context.WithoutCancel(ctx)) // What is left is tried again.
	return m.Image(), nil
}

// Change commits the edits that plan works out from the latest metadata, all or none. If another broker's
// change comes between, plan is called again. On return the edits are durable, this broker has acted on
// them, and Image has them.
func (m *Manager) Change(plan func(*metadata.Image) ([]metadata.Edit, error)) error {
	ctx, cancel := m.patience()
	defer cancel()
	if err := m.changing.take(ctx); err != nil {
		return err
	}
	defer m.changing.release()
	image, err := m.catchUp(ctx)
	for err == nil {
		var edits []metadata.Edit
		if edits, err = plan(image); err != nil || len(edits) == 0 {
			return err
		}
		if m.node != nil {
			edits = append([]metadata.Edit{image.Expect()}, edits...)
		}
		if _, err = m.commit(ctx, edits...); err == nil {
			_ = m.settle(context.WithoutCancel(ctx)) // The change stands, and what is left of it is tried again.
			return nil
		} else if errors.Is(err, metadata.ErrConflict) {
			image, err = m.store.Image(), nil
		}
	}
	return err
}

// Commit is Change for edits that depend on nothing but what they check themselves.
func (m *Manager) Commit(edits ...metadata.Edit) (*metadata.Image, error) {
	ctx, cancel := m.patience()
	defer cancel()
	if _, err := m.commit(ctx, edits...); err != nil {
		return nil, err
	}
	_ = m.settle(context.WithoutCancel(ctx)) // As in Change.
	return m.Image(), nil
}

// plan gathers the valid parts of a request into one commit, so that a bad topic fails alone and
// the good ones share a sync.
type plan struct {
	// image is what the edits so far would lead to.
	image    *metadata.Image
	edits    []metadata.Edit
	topics   []metadata.Topic // as each edit leaves its topic
	outcomes []Outcome        // one for each call of add
	assigned int              // new partitions
}

// carryOut has fill call add for each of count parts, and commits the result unless validateOnly is set.
// If that fails, every outcome has an error.
func (m *Manager) carryOut(count int, validateOnly bool, fill func(p *plan, i int)) *plan {
	p := &plan{outcomes: make([]Outcome, count)}
	err := m.Change(func(image *metadata.Image) ([]metadata.Edit, error) {
		p = &plan{image: image}
		for i := range count {
			fill(p, i)
		}
		if validateOnly {
			return nil, nil
		}
		return p.edits, nil
	})
	if err != nil {
		failAll(p.outcomes, err)
	}
	if err != nil || validateOnly {
		p.topics = nil
	}
	return p
}

// add tries an edit, unless err has ruled it out already. id is zero if the edit is not to a topic.
func (p *plan) add(id metadata.TopicID, edit metadata.Edit, err error) {
	var next *metadata.Image
	if err == nil {
		next, err = p.image.Apply(edit)
	}
	if err != nil {
		p.outcomes = append(p.outcomes, Outcome{Err: err})
		return
	}
	topic, found := next.TopicByID(id)
	if found {
		p.topics = append(p.topics, topic)
	}
	p.image, p.edits, p.outcomes = next, append(p.edits, edit), append(p.outcomes, Outcome{Topic: topic})
}

// failAll gives err to the outcomes that have none of their own.
func failAll(outcomes []Outcome, err error) {
	for i, outcome := range outcomes {
		if outcome.Err == nil {
			outcomes[i] = Outcome{Err: err}
		}
	}
}

func existingTopic(image *metadata.Image, name string) (metadata.Topic, error) {
	topic, found := image.Topic(name)
	if !found {
		return topic, fmt.Errorf("%w: there is no topic %.300q", kerr.UnknownTopicOrPartition, name)
	}
	return topic, nil
}
