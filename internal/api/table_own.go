package api

import (
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/browse"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/wire"
)

// ownTable lists Cordwood's own requests, in order of key. docs/protocol.md lists them too.
func ownTable() []route {
	return []route{
		// Retention has the keys from 20000.
		own(extension.Lease, positionsBytes, call.lease),
		own(extension.RecordBackup, positionsBytes, call.recordBackup),
		own(extension.PlanRetention, fixedBytes, call.planRetention),
		own(extension.Detach, fixedBytes, call.detach),
		own(extension.Attach, fixedBytes, call.attach),
		own(extension.Purge, fixedBytes, call.purge),
		own(extension.ListDeleted, fixedBytes, call.listDeleted),
		own(extension.Undelete, fixedBytes, call.undelete),
		own(extension.PurgeDeleted, fixedBytes, call.purgeDeleted),

		// Backup has the keys from 20020.
		own(extension.BackupCut, fixedBytes, call.backupCut),
		withinQuota(metadata.ConsumerByteRate, backupReadRoute()),
		own(extension.PauseCompaction, fixedBytes, call.pauseCompaction),

		// Replay has the keys from 20040.
		withinQuota(metadata.ProducerByteRate, own(extension.MirrorAppend, anyBytes, call.mirrorAppend)),
		own(extension.MirrorPromote, listBytes, call.mirrorPromote),

		// Clusters have the keys from 20060. Those of the quorum are in controllerTable.
		replicateRoute(),
		own(extension.DescribeReplication, fixedBytes, call.describeReplication),
		own(extension.Introduce, fixedBytes, call.introduce),

		// Retention, backups and mirrors across a cluster have the keys from 20070.
		fromBroker(extension.GroupPositions, fixedBytes, call.groupPositions),
		fromBroker(extension.ShareLease, positionsBytes, call.shareLease),
		fromBroker(extension.LeaderCut, positionsBytes, call.leaderCut),
		fromBroker(extension.AwaitUndelete, fixedBytes, call.awaitUndelete),
		fromBroker(extension.EndMirrored, positionsBytes, call.endMirrored),
		fromBroker(extension.ShareCut, fixedBytes, call.shareCut),
		own(extension.BackupLocate, fixedBytes, call.backupLocate),

		// Replicas look after each other with the keys from 20080.
		own(extension.Restore, repairBytes, call.restore),
		own(extension.Cleaned, repairBytes, call.cleaned),

		// The doctor has the keys from 20090.
		own(extension.Diagnose, fixedBytes, call.diagnose),
		fromBroker(extension.Observe, fixedBytes, call.observe),
		fromBroker(extension.FindOwners, listBytes, call.findOwners),
		own(extension.Identify, fixedBytes, call.identify),

		// The web console has the keys from 20095.
		browsing(extension.MeasurePartitions, listBytes, (*browse.Browser).LocalMeasure),
		browsing(extension.DescribeSegments, fixedBytes, (*browse.Browser).LocalSegments),
		browsing(extension.BrowseRecords, fixedBytes, (*browse.Browser).LocalRecords),
		browsing(extension.SummarizeGroups, listBytes, (*browse.Browser).LocalGroups),
		browsing(extension.RecentActivity, fixedBytes, (*browse.Browser).LocalActivity),
	}
}

// own serves one of Cordwood's own requests. An error from answer goes to the client, with its code
// if it wraps one of kerr's. answer may wait.
func own[Request, Response any](
	operation extension.Operation[Request, Response], maxBytes int, answer func(call, context.Context, Request) (Response, error),
) route {
	serve := func(c call, ctx context.Context, body []byte, reply *wire.Reply) error {
		if err := c.client.Reserve(min(jsonFactor*len(body), maxAnswerBytes)); err != nil {
			return err
		}
		var response Response
		request, err := operation.ReadRequest(body)
		if err == nil {
			response, err = answer(c, ctx, request)
		}
		if err != nil {
			reply.Bytes = extension.AppendRefusal(reply.Bytes, c.code(err), explain(err))
			return nil
		}
		reply.Bytes, err = operation.AppendResponse(reply.Bytes, response)
		return err
	}
	return route{
		row:           row{kmsg.Key(operation.Key), extension.Version, extension.Version, maxBytes, serve},
		name:          operation.Name,
		firstFlexible: math.MaxInt16,
	}
}
