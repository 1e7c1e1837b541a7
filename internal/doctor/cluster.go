package doctor

import (
	"cmp"
	"fmt"
	"net"
	"time"
)

// A certificate is reported in the last fifth of its life, but no earlier than this before its end.
const (
	certificateNotice = 14 * day
	certificateShare  = 5
)

// Quorum is the metadata quorum as one node sees it.
type Quorum struct {
	Node      int32 `json:"node"`
	HasLeader bool  `json:"has_leader"`
	Voters    int   `json:"voters"`
	// Away are the voters that the leader does not hear.
	Away []int32 `json:"away,omitempty"`
}

// AbsentBroker is one that is fenced, or that has not answered.
type AbsentBroker struct {
	Node   int32  `json:"node"`
	Fenced bool   `json:"fenced,omitempty"`
	Error  string `json:"error,omitempty"`
}

// Address is the outcome of connecting to what a broker advertises.
type Address struct {
	Node    int32  `json:"node"`
	Address string `json:"address"`
	// Error says why nothing answered, and Reached who did if it was not that broker.
	Error   string `json:"error,omitempty"`
	Reached string `json:"reached,omitempty"`
}

// Certificate is the one that a listener shows.
type Certificate struct {
	Node      int32     `json:"node"`
	Listener  string    `json:"listener"`
	NotBefore time.Time `json:"not_before"`
	NotAfter  time.Time `json:"not_after"`
}

func judgeQuorum(q *Quorum) (findings []Finding) {
	if q == nil {
		return nil
	}
	majority := q.Voters/2 + 1
	if !q.HasLeader {
		return []Finding{{
			Kind: QuorumLeaderless, Severity: Critical, Subject: Subject{Type: OnCluster},
			Summary: fmt.Sprintf("Broker %d hears no leader of the quorum", q.Node),
			Details: []string{"Until there is one, no partition gets a new leader, and topics and settings cannot be changed."},
			Fixes:   []Fix{advise("Have %d of the %d voters running, and able to reach each other's controller listeners.", majority, q.Voters)},
		}}
	}
	for _, node := range q.Away {
		findings = append(findings, Finding{
			Kind: VoterAway, Severity: Warning, Subject: brokerSubject(node),
			Summary: fmt.Sprintf("The quorum does not hear voter %d", node),
			Details: []string{fmt.Sprintf("It hears %d of its %d voters, and needs %d.", q.Voters-len(q.Away), q.Voters, majority)},
			Fixes: []Fix{
				advise("Start node %d, or mend the network to its controller listener.", node),
				advise("If it is gone for good, take its vote away.").by("cluster remove-voter", fmt.Sprint(node)),
			},
		})
	}
	return findings
}

func judgeBrokers(absent []AbsentBroker) (findings []Finding) {
	for _, b := range absent {
		f, id := Finding{Severity: Warning, Subject: brokerSubject(b.Node)}, fmt.Sprint(b.Node)
		if b.Fenced {
			f.Kind, f.Summary = BrokerFenced, fmt.Sprintf("Broker %d is fenced: it has stopped, or the quorum cannot hear it", b.Node)
			f.Fixes = []Fix{
				advise("Start it. Its replicas catch up by themselves."),
				advise("If it is gone for good, move its replicas to the other brokers.").by("cluster reassign", "", "--empty", id),
				advise("Once it has none, remove it.").by("cluster remove-node", id),
			}
		} else {
			f.Kind, f.Summary, f.Details = BrokerSilent, fmt.Sprintf("Broker %d is not fenced, but has not answered", b.Node), []string{sentence(b.Error)}
			f.Fixes = []Fix{advise("See its log, and check that the other brokers can reach its inter-broker listener.")}
		}
		findings = append(findings, f)
	}
	return findings
}

func sentence(cause string) string { return "The cause: " + cause + "." }

func judgeAddresses(addresses []Address) (findings []Finding) {
	for _, a := range addresses {
		f := Finding{Severity: Critical, Subject: brokerSubject(a.Node), Fixes: []Fix{
			advise("Set advertised.listeners on broker %d to an address at which clients reach that broker, and restart it.", a.Node),
		}}
		switch {
		case a.Error != "":
			f.Kind, f.Summary = AddressUnreachable, fmt.Sprintf("Broker %d sends clients to %s, which cannot be reached from here", a.Node, shown(a.Address))
			f.Details = []string{sentence(a.Error), "A client here gets its first answers, and then fails to produce and to consume."}
			f.Fixes = []Fix{advise("If the address is right, check that the broker runs, and the name service, firewall and port mapping."), f.Fixes[0]}
		case a.Reached != "":
			f.Kind, f.Summary = AddressMisdirected, fmt.Sprintf("Broker %d sends clients to %s, which from here leads to %s", a.Node, shown(a.Address), a.Reached)
			f.Details = []string{"Each broker needs an address of its own. A load balancer will do only for bootstrap.servers."}
		default:
			continue
		}
		if host, _, _ := net.SplitHostPort(a.Address); host == "localhost" || net.ParseIP(host).IsLoopback() {
			f.Details = append(f.Details, "A loopback address works only on the broker's own machine, or in its own container.")
		}
		findings = append(findings, f)
	}
	return findings
}

func judgeCertificates(certificates []Certificate, now time.Time) (findings []Finding) {
	for _, c := range certificates {
		left := c.NotAfter.Sub(now)
		if left > min(certificateNotice, c.NotAfter.Sub(c.NotBefore)/certificateShare) {
			continue
		}
		severity, when := Warning, "expires in "+span(left)
		if left <= 0 {
			severity, when = Critical, "has expired"
		}
		findings = append(findings, Finding{
			Kind: CertificateExpiring, Severity: severity, Subject: brokerSubject(c.Node),
			Summary: fmt.Sprintf("The certificate of broker %d for %s %s", c.Node, cmp.Or(c.Listener, "HTTP"), when),
			Details: []string{fmt.Sprintf("Clients refuse it from %s.", moment(c.NotAfter))},
			Fixes:   []Fix{advise("Replace the key store's file. The broker reads it again without a restart.")},
		})
	}
	return findings
}
