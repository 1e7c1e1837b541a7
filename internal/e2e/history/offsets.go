package history

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// memberless are groups that only store offsets. Each offset is seldom written, so the loss of a commit
// stays in sight, where a member would soon cover it with its next.
var memberless = []string{"memberless-1", "memberless-2", "memberless-3", "memberless-4"}

func allGroups() []string {
	var names []string
	for _, g := range groups {
		names = append(names, g.name())
	}
	return append(names, memberless...)
}

// commitAlone commits rising offsets for the groups without members.
func (a *actor) commitAlone() error {
	client, err := kgo.NewClient(a.options()...)
	if err != nil {
		return err
	}
	defer client.Close()
	for a.pause(20 * time.Millisecond) {
		partition, call := pick(a.random, inputs...), a.begin(a.name)
		commit := &Commit{Call: call, Group: pick(a.random, memberless...), Offsets: map[Partition]int64{partition: int64(call.ID)}}
		var offsets kadm.Offsets
		offsets.Add(kadm.Offset{
			Topic: partition.Topic, Partition: partition.Index, At: int64(call.ID), LeaderEpoch: -1, Metadata: strconv.Itoa(int(call.ID)),
		})
		a.endCommit(commit, kadm.NewClient(client).CommitAllOffsets(a.ctx, commit.Group, offsets))
	}
	return nil
}

// watchOffsets keeps asking for the offsets of all groups.
func (a *actor) watchOffsets() error {
	client, err := kgo.NewClient(a.options(offsetsByName())...)
	if err != nil {
		return err
	}
	defer client.Close()
	for a.pause(10 * time.Millisecond) {
		fetch := a.fetchOffsets(a.ctx, client, a.name, pick(a.random, allGroups()...), a.oneIn(2))
		record(&a.recorder, &a.history.Fetches, fetch)
		a.count(fetchedOffsets, len(fetch.Offsets))
	}
	return nil
}

// offsetsByName keeps a client to the versions of OffsetFetch that name topics rather than identify them.
func offsetsByName() kgo.Opt {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.OffsetFetch.Int16(), 9)
	return kgo.MaxVersions(versions)
}

// fetchOffsets names the partitions. Asked for all, a broker leaves out one whose first offset is still in
// an open transaction.
func (r *run) fetchOffsets(ctx context.Context, client *kgo.Client, name, group string, stable bool) *Fetch {
	wanted := kmsg.NewOffsetFetchRequestGroup()
	wanted.Group = group
	for _, topic := range []topic{diskTopic, compactedTopic} {
		indexes := make([]int32, topic.partitions)
		for i := range indexes {
			indexes[i] = int32(i)
		}
		wanted.Topics = append(wanted.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: topic.name, Partitions: indexes})
	}
	request := kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{wanted}, RequireStable: stable}
	fetch := &Fetch{Call: r.begin(name), Group: group, Stable: stable, Offsets: map[Partition]Committed{}}
	response, err := request.RequestWith(ctx, client)
	if err == nil {
		for _, answer := range response.Groups {
			err = fetch.note(answer)
		}
	}
	r.end(&fetch.Call, err)
	return fetch
}

// note takes the offsets from an answer, and returns its first error.
func (f *Fetch) note(answer kmsg.OffsetFetchResponseGroup) (err error) {
	if answer.ErrorCode != 0 {
		return kerr.ErrorForCode(answer.ErrorCode)
	}
	for _, topic := range answer.Topics {
		for _, partition := range topic.Partitions {
			if partition.ErrorCode != 0 {
				err = cmp.Or(err, kerr.ErrorForCode(partition.ErrorCode))
				continue
			}
			id, _ := strconv.Atoi(*cmp.Or(partition.Metadata, new(""))) // No commit has the ID zero.
			f.Offsets[Partition{topic.Topic, partition.Partition}] = Committed{partition.Offset, ID(id)}
		}
	}
	return err
}
