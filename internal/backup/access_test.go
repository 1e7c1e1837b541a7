package backup

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/vfs"
	"github.com/cordwood/cordwood/internal/vfs/crashfs"
)

func (n *node) setQuota(key string, value float64) {
	n.t.Helper()
	results, err := n.admin.AlterClientQuotas(n.t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user"}}, Ops: []kadm.AlterClientQuotaOp{{Key: key, Value: value}},
	}})
	check(n.t, err)
	check(n.t, results[0].Err)
}

func TestACLsUsersAndQuotasAreRestoredAndKeptPrivate(t *testing.T) {
	source, store, restored := t.TempDir(), t.TempDir(), t.TempDir()
	n := start(t, nil, source, "authorizer.class.name="+config.StandardAuthorizer, "super.users=User:ANONYMOUS")
	_, err := n.admin.CreateACLs(t.Context(),
		kadm.NewACLs().Allow("User:alice").AllowHosts().Topics("orders").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead))
	check(t, err)
	users, err := n.admin.AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: "alice", Mechanism: kadm.ScramSha512, Iterations: 4096, Password: "test"}})
	check(t, errors.Join(err, users.Error()))
	n.setQuota("producer_byte_rate", 1e9)
	n.backUp(NewDirStore(nil, store))
	said := new(notes)
	_, err = Restore(t.Context(), RestoreOptions{Store: NewDirStore(nil, store), Dir: restored, Reporter: said.reporter()})
	check(t, err)
	said.require(t, "authorizer.class.name")

	before, _ := metadata.Verify(vfs.OS{}, source)
	after, _ := metadata.Verify(vfs.OS{}, restored)
	if a := after.Access(); !reflect.DeepEqual(a, before.Access()) || len(a.ACLs)*len(a.Credentials)*len(a.Quotas) != 1 {
		t.Errorf("restored %+v", a)
	}
	for _, pattern := range []string{store + "/generations/*", source + "/" + metadata.FilePrefix + "*", restored + "/" + metadata.FilePrefix + "*"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if info, err := os.Stat(path); err != nil || info.Mode().Perm()&0o077 != 0 {
				t.Errorf("others can read %s: %v", path, err)
			}
		}
		if len(paths) == 0 {
			t.Errorf("there is no %s", pattern)
		}
	}
}

func TestABackupIsHeldToItsQuota(t *testing.T) {
	n := start(t, crashfs.New(0), "/data", "quota.window.num=1")
	n.create("orders", 4)
	for partition := range int32(4) {
		n.fill("orders", partition, 1, 1)
	}
	// With one window there is no burst: the first read uses up a tenth of a second, and the others wait.
	n.setQuota("consumer_byte_rate", 1e6)
	store := newStore(t)
	if result := n.backUp(store); result.CopiedBytes < 400_000 {
		t.Errorf("copied %d bytes", result.CopiedBytes)
	}

	n.setQuota("consumer_byte_rate", 1)
	cut, err := extension.BackupCut.Send(t.Context(), n.client, struct{}{})
	check(t, err)
	orders := cut.Topics[slices.IndexFunc(cut.Topics, func(topic extension.CutTopic) bool { return topic.Name == "orders" })]
	segment := orders.Partitions[0].Segments[0]
	read := extension.BackupReadRequest{TopicID: orders.ID, Stamp: segment.Stamp, Length: segment.Bytes}
	for range 2 { // The backup may have left an allowance for the first.
		if _, err = extension.BackupRead.Send(t.Context(), n.newClient(), read); err != nil {
			break
		}
	}
	if refusal, _ := errors.AsType[*extension.Error](err); !errors.Is(err, kerr.ThrottlingQuotaExceeded) || refusal.Wait < time.Hour {
		t.Errorf("over the quota, a read gives %v", err)
	}
}
