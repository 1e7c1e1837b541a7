package replica

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/metadata"
)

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

func (m *Manager) newPlan() *plan { return &plan{image: m.store.Image()} }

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
func failAll(outcomes []Outcome, err error) []Outcome {
	for i, outcome := range outcomes {
		if outcome.Err == nil {
			outcomes[i] = Outcome{Err: err}
		}
	}
	return outcomes
}

func existingTopic(image *metadata.Image, name string) (metadata.Topic, error) {
	topic, found := image.Topic(name)
	if !found {
		return topic, fmt.Errorf("%w: there is no topic %.300q", kerr.UnknownTopicOrPartition, name)
	}
	return topic, nil
}
