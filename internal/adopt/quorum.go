package adopt

import (
	"encoding/json"
	"fmt"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/cordwood/cordwood/internal/batch"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/vfs"
)

// The keys of the control records that list the voters: version 0, and types 2 and 6.
const (
	leaderChangeKey = "\x00\x00\x00\x02"
	votersKey       = "\x00\x00\x00\x06"
)

// noteVoters passes over any other record.
func (l *metadataLog) noteVoters(b batch.Batch, key, value []byte) {
	if !b.IsControl() || string(key) != leaderChangeKey && string(key) != votersKey {
		return
	}
	in := kbin.Reader{Src: value}
	if in.Int16(); string(key) == leaderChangeKey { // The version, and then the leader.
		in.Int32()
	}
	if count := in.CompactArrayLen(); in.Ok() {
		l.voters = int(count)
	}
}

// checkAlone refuses a node that is not its quorum's only voter. Its copy of the metadata log may be behind the
// others', or end in records that were never committed.
func (p *plan) checkAlone(metadataDir string) error {
	data, err := vfs.ReadFile(p.fs, filepath.Join(metadataDir, layout.KafkaMetadataDir, quorumStateFile), maxSmallFileBytes)
	if err != nil {
		return err
	}
	state := struct {
		Leader int32             `json:"leaderId"`
		Voters []json.RawMessage `json:"currentVoters"` // Only a static quorum's.
	}{Leader: -1}
	if err := json.Unmarshal(data, &state); err != nil {
		return fmt.Errorf("%s: %w", quorumStateFile, err)
	}
	const advice = "only a Kafka of one node can be adopted; copy the cluster with broker mirror"
	switch voters := max(len(state.Voters), p.log.voters); {
	case voters > 1:
		return fmt.Errorf("node %d is in a Kafka with %d controllers, and %s", p.node, voters, advice)
	case state.Leader >= 0 && state.Leader != p.node:
		return fmt.Errorf("node %d is in a Kafka whose controller is node %d, and %s", p.node, state.Leader, advice)
	}
	return nil
}
