package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/doctor"
	processes "github.com/cordwood/cordwood/internal/e2e/server"
)

func freeAddr(t *testing.T) string {
	addr, err := processes.FreeAddr()
	if err != nil {
		t.Fatal(err)
	}
	return addr
}

func TestDoctorExaminesAClusterWithBrokersDown(t *testing.T) {
	t.Parallel()
	var nodes []*patient
	var voters, outside []string
	for i := range 3 {
		voters, outside = append(voters, fmt.Sprintf("%d@%s", i+1, freeAddr(t))), append(outside, freeAddr(t))
	}
	for i, voter := range voters {
		id, controller, _ := strings.Cut(voter, "@")
		inside := "PLAINTEXT://" + freeAddr(t)
		nodes = append(nodes, planPatient(t, "node.id="+id, "process.roles=broker,controller", "controller.listener.names=CONTROLLER",
			"controller.quorum.voters="+strings.Join(voters, ","), "broker.session.timeout.ms=30000",
			"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT",
			"listeners="+inside+",OUTSIDE://"+outside[i]+",CONTROLLER://"+controller,
			"advertised.listeners="+inside+",OUTSIDE://"+outside[i%2])) // The third gives the first one's address.
	}
	var starting sync.WaitGroup
	errs := make([]error, len(nodes))
	for i, node := range nodes {
		starting.Go(func() { errs[i] = node.start() })
	}
	starting.Wait()
	p := nodes[0]
	p.must(errors.Join(errs...))
	p.until("the brokers are active", func() bool {
		brokers, err := p.admin.ListBrokers(p.ctx())
		return err == nil && len(brokers) == 3
	})
	p.do("topic", "create", "strict", "--replication-factor", "3", "--set", "min.insync.replicas=3")
	p.do("topic", "create", "single", "--replication-factor", "1", "--partitions", "3")
	p.do("topic", "create", "state", "--replication-factor", "3", "--set", "min.insync.replicas=2",
		"--set", "cleanup.policy=compact", "--set", "delete.retention.ms=0", "--set", "internal.segment.bytes=1024", "--set", "min.cleanable.dirty.ratio=0")
	p.write(p.client, "strict", 1, 0)
	p.write(p.client, "state", 1, 0)
	p.recovers()
	p.until("the wrong address is named", func() bool {
		var output strings.Builder
		Run(p.ctx(), []string{"doctor", "-b", outside[1]}, nil, &output, &output)
		return strings.Contains(output.String(), "Broker 3 sends clients to "+outside[0]+", which from here leads to broker 1 [address-misdirected]")
	})

	p.must(nodes[2].Close())
	p.finds(doctor.BrokerFenced, `^Broker 3 is fenced`)
	p.finds(doctor.VoterAway, `voter 3 It hears 2 of its 3 voters, and needs 2`)
	p.finds(doctor.PartitionOffline, `^No leader for single-\d Clients .* broker 3`)
	p.treat(p.finds(doctor.UnderReplicated, `^Replicas on broker 3 are out of sync in state-0`), "cluster status", false)
	p.findsAsOnKafka(doctor.UnderMinISR, "strict-0")
	p.treat(p.finds(doctor.UnderMinISR, `in strict-0 Without broker 3`), "topic alter", false)
	p.recovers(doctor.UnderMinISR)
	if skipped := p.diagnose().Skipped; !slices.ContainsFunc(skipped, func(s doctor.Skip) bool { return strings.HasPrefix(s.Reason, "broker 3 is fenced") }) {
		t.Errorf("it has skipped only %+v", skipped)
	}
	p.must(p.client.ProduceSync(p.ctx(), &kgo.Record{Topic: "state", Key: []byte("deleted")}).FirstErr())
	p.write(p.client, "state", 3, 0)
	p.finds(doctor.CompactionAwaitsReplica, `in state-0 for the sake of broker 3`)
	p.must(nodes[2].start())
	p.recovers()

	p.must(errors.Join(nodes[2].Close(), nodes[1].Close()))
	p.finds(doctor.QuorumLeaderless, `^Broker 1 hears no leader`)
}

func TestDoctorNamesAnAddressThatLeadsNowhereOrElsewhere(t *testing.T) {
	t.Parallel()
	other := admitPatient(t, "listeners=PLAINTEXT://"+freeAddr(t))
	p := admitPatient(t, "advertised.listeners=PLAINTEXT://"+other.Addr())
	p.finds(doctor.AddressMisdirected, `^Broker 1 sends clients to `+other.Addr()+`, which from here leads to another cluster`)
	p.must(other.Close())
	p.finds(doctor.AddressUnreachable, other.Addr()+`, which cannot be reached from here .*connection refused.*loopback`)
	p.must(p.Close())
	delete(p.options.Settings, "advertised.listeners")
	p.must(p.start())
	p.recovers()
}
