package adopt_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/broker"
	"github.com/cordwood/cordwood/internal/backup"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
)

// Kafka's cleaner, epochs and coordinators leave logs that Cordwood's own never would.
func TestAnAdoptedBrokerIsBackedUpAndRestored(t *testing.T) {
	for _, release := range releases {
		s := newSite(t, release, "killed")
		s.adopt()
		source, _ := s.serve()
		connect := func(b *broker.Broker) *kgo.Client {
			client, err := kgo.NewClient(append(extension.ClientOptions(), kgo.SeedBrokers(b.Addr()))...)
			s.check(err)
			t.Cleanup(client.Close)
			return client
		}
		store, quiet := backup.NewDirStore(s.disk, "/store"), backup.Reporter{Progress: func(int64, int64) {}, Note: func(note string) {
			if !strings.Contains(note, "has ACLs or users") {
				t.Error(note)
			}
		}}
		writer, err := backup.NewWriter(t.Context(), backup.Options{Broker: backup.Broker{Client: connect(source), Timeout: time.Minute}, Store: store, Reporter: quiet})
		s.check(err)
		result, err := writer.Backup(t.Context())
		s.check(err, writer.Close())
		_, err = backup.Restore(t.Context(), backup.RestoreOptions{Store: store, Dir: "/restored", FS: s.disk, Reporter: quiet})
		s.check(err)
		restored, err := broker.Start(t.Context(), broker.Options{DataDir: "/restored", Listen: "127.0.0.1:0", FS: s.disk})
		s.check(err)
		// A cut needs every partition online and every transactional id loaded.
		cut, err := extension.BackupCut.Send(t.Context(), connect(restored), struct{}{})
		var access metadata.Access
		s.check(err, restored.Close(), json.Unmarshal(cut.Access, &access))
		s.expectAlice(access)
		if len(cut.Topics) != result.Topics || !slices.ContainsFunc(cut.Topics, func(topic extension.CutTopic) bool { return topic.Partitions[0].End > 0 }) {
			t.Errorf("from Kafka %s, %d topics were restored as %+v", release, result.Topics, cut.Topics)
		}
	}
}
