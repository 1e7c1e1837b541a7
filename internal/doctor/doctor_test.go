package doctor

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

var now = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func summaries(o Observations) string {
	var lines []string
	for _, f := range Diagnose(o, now, DefaultTransactionAge).Findings {
		lines = append(lines, fmt.Sprintf("%s %s: %s", f.Severity, f.Kind, f.Summary))
	}
	return strings.Join(lines, "\n")
}

// expect takes "" for no findings.
func expect(t *testing.T, name string, o Observations, want string) {
	t.Helper()
	if got := summaries(o); !strings.Contains(got, want) || want == "" && got != "" || strings.Contains(got, "\n") {
		t.Errorf("%s: got %q, want %q", name, got, want)
	}
}

func TestOnlyASteadyFallForetellsAFullDisk(t *testing.T) {
	for _, c := range []struct {
		name    string
		minutes int64
		freeGiB func(minute int64) int64
		want    string
	}{
		{"steady", 120, func(m int64) int64 { return 220 - m }, "critical disk-filling: Log directory /d on broker 1 will be full in 100 minutes"},
		{"slow", 1440, func(m int64) int64 { return 4320 - m }, "warning disk-filling: Log directory /d on broker 1 will be full in 2 days"},
		{"too far off", 1440, func(m int64) int64 { return 9000 - m }, ""},
		{"too short to believe for so long", 40, func(m int64) int64 { return 1000 - m }, ""},
		{"just started", 20, func(m int64) int64 { return 30 - m }, ""},
		{"a burst after the start", 35, func(m int64) int64 { return 200 - 10*min(m, 15) }, ""},
		{"a burst just now", 600, func(m int64) int64 { return 200 - 10*max(m-585, 0) }, ""},
		{"a quick sawtooth", 600, func(m int64) int64 { return 60 - 10*(m%5) }, ""},
		{"a slow sawtooth", 1440, func(m int64) int64 { return 400 - (m+50)%300 }, ""},
		{"a sawtooth that sinks", 600, func(m int64) int64 { return 1000 - m - 20*(m%10) }, "warning disk-filling"},
		{"a flood after a calm day", 1440, func(m int64) int64 { return 100 - max(m-1400, 0) }, "critical disk-filling"},
	} {
		disk := Disk{Node: 1, Path: "/d"}
		for m := range c.minutes + 1 {
			disk.History = append(disk.History, Sample{now.Add(time.Duration(m-c.minutes) * time.Minute).UnixMilli(), c.freeGiB(m) << 30})
		}
		expect(t, c.name, Observations{Disks: []Disk{disk}}, c.want)
	}
}

func TestOnlyAMemberThatRelapsesIsBlamed(t *testing.T) {
	// exits has count of them, every apart and the last one ago, of members that had each been there for stay.
	exits := func(cause Cause, count int, every, stay, ago time.Duration) (history []Rebalance) {
		for i := count - 1; i >= 0; i-- {
			at := now.Add(-ago - time.Duration(i)*every)
			history = append(history, Rebalance{At: at, Cause: cause, ClientID: "app", Host: "10.0.0.7", Joined: at.Add(-stay), TimeoutMs: 45_000})
		}
		return history
	}
	const blamed = "because of client app on 10.0.0.7"
	for _, c := range []struct {
		name    string
		history []Rebalance
		want    string
	}{
		{"a slow poll", exits(Stalled, 3, 6*time.Minute, 5*time.Minute, time.Minute), blamed},
		{"crashes that outrun the session", exits(TimedOut, 3, 20*time.Second, 55*time.Second, 0), blamed},
		{"rejoins", exits(Rejoined, 6, time.Minute, time.Hour, 0), blamed},
		{"Streams' probes", exits(Rejoined, 4, 10*time.Minute, time.Hour, 0), ""},
		{"twice", exits(Left, 2, time.Minute, time.Second, 0), ""},
		{"a rolling restart", exits(Left, 8, time.Minute, day, 0), ""},
		{"threads that crash together", exits(TimedOut, 8, time.Second/4, time.Minute, 0), ""},
		{"one that has settled", exits(Left, 5, 10*time.Second, time.Second, 3*time.Minute), ""},
		{"one an hour", exits(Left, 5, time.Hour, time.Second, 0), ""},
	} {
		expect(t, c.name, Observations{Groups: []GroupHistory{{"g", c.history}}}, c.want)
	}
}

func TestUnreadRecordsAreReportedNearTheirLimit(t *testing.T) {
	for _, c := range []struct {
		name                       string
		age, retention             time.Duration
		bytesAfter, retentionBytes int64
		want                       string
	}{
		{"a little behind, with short retention", time.Second, 10 * time.Minute, 0, -1, ""},
		{"most of it gone", 8 * time.Minute, 10 * time.Minute, 0, -1, "critical group-losing-records: Group g will lose unread records of t in 2 minutes"},
		{"days to go", 25 * day, 30 * day, 0, -1, ""},
		{"hours to go", 6*day + 14*time.Hour, 7 * day, 0, -1, "warning group-losing-records: Group g will lose unread records of t in 10 hours"},
		{"size comes first", 8 * time.Hour, 10 * time.Hour, 900, 1000, "in 53 minutes"},
		{"size on an idle topic", 20 * day, 90 * day, 800, 1000, ""},
		{"past the size", time.Minute, day, 1500, 1000, "at retention's next check"},
	} {
		expect(t, c.name, Observations{Backlogs: []Backlog{{Partition: Partition{"t", 0}, Group: "g", End: 9, Segment: &UnreadSegment{
			Newest: now.Add(-c.age), RetentionMs: c.retention.Milliseconds(), BytesAfter: c.bytesAfter, RetentionBytes: c.retentionBytes, HoldMaxBytes: -1,
		}}}}, c.want)
	}
}

func TestATransactionHangsOnlyIfItWasOpenThroughout(t *testing.T) {
	p := Partition{"t", 0}
	open := func(offset int64) []OpenTransaction {
		return []OpenTransaction{{Partition: p, ProducerID: 7, FirstOffset: offset, LastWrite: now.Add(-time.Hour)}}
	}
	owner := Owner{TransactionalID: "x", ProducerID: 7, Started: now, Partitions: []Partition{p}}
	expect(t, "owned", Observations{Transactions: Settle(open(1), []Owner{owner}, true, open(1))}, "")
	expect(t, "ended meanwhile", Observations{Transactions: Settle(open(1), nil, true, nil)}, "")
	expect(t, "followed by another", Observations{Transactions: Settle(open(1), nil, true, open(5))}, "")
	expect(t, "a coordinator is silent", Observations{Transactions: Settle(open(1), nil, false, open(1))}, "warning transaction-long")
	expect(t, "unknown", Observations{Transactions: Settle(open(1), nil, true, open(1))}, "critical transaction-hanging")

	owner.Started, owner.Ending = now.Add(-time.Hour), true
	fixes := Diagnose(Observations{Transactions: Settle(open(1), []Owner{owner}, true, open(1))}, now, time.Minute).Findings[0].Fixes
	if slices.ContainsFunc(fixes, func(f Fix) bool { return f.Command != "" }) {
		t.Errorf("one that is decided must not be aborted: %+v", fixes)
	}
}

func TestThresholds(t *testing.T) {
	certificate := func(life, left time.Duration) Observations {
		return Observations{Certificates: []Certificate{{Node: 1, NotBefore: now.Add(left - life), NotAfter: now.Add(left)}}}
	}
	expect(t, "a month left", certificate(365*day, 30*day), "")
	expect(t, "a short life", certificate(day, 8*time.Hour), "")
	expect(t, "a week left", certificate(365*day, 7*day), "warning certificate-expiring: The certificate of broker 1 for HTTP expires in 7 days")
	expect(t, "expired", certificate(day, -time.Hour), "critical certificate-expiring")
	active := func(bytes int64) Observations {
		return Observations{Active: []ActiveSegment{{Partition: Partition{"t", 0}, Oldest: now, Bytes: bytes, RetentionMs: -1, RetentionBytes: 10 << 20}}}
	}
	expect(t, "a small segment", active(50<<20), "")
	expect(t, "a large segment", active(500<<20), "retention.bytes is 10.0 MiB")
	expect(t, "a silent broker", Observations{Absent: []AbsentBroker{{Node: 2, Error: "timeout"}}}, "broker-silent: Broker 2 ")
}

func TestAReportStaysSmall(t *testing.T) {
	var o, many Observations
	for i := range 12_000 {
		p := Partition{fmt.Sprint("topic-", i/4), int32(i % 4)}
		many.Partitions = append(many.Partitions, ShortPartition{Partition: p, Missing: []int32{3}})
		many.Backlogs = append(many.Backlogs, Backlog{Partition: p, Group: "g", Start: 5, End: 9})
	}
	o.Add(many)
	report := Diagnose(o, now, time.Minute)
	if len(report.Findings) != maxOfAKind+2 || report.Findings[maxOfAKind].Summary != "There are 2490 more findings of this kind" || len(report.Skipped) != 2 {
		t.Errorf("%d findings, and %v skipped:\n%s", len(report.Findings), report.Skipped, summaries(o))
	}
}

func TestACallerLearnsNoNameThatItMayNotDescribe(t *testing.T) {
	o := Observations{Disks: []Disk{{Path: "/d", Full: true, Topics: []TopicSize{{Topic: "secret", Bytes: 9, Expires: true}}}}}
	for _, p := range []Partition{{"secret", 0}, {"open", 0}} {
		o.Add(Observations{
			Partitions:   []ShortPartition{{Partition: p, Missing: []int32{1}, Leaderless: true, Error: "open /d: no"}},
			Damaged:      []DamagedReplica{{Partition: p}},
			Transactions: []OpenTransaction{{Partition: p, Owner: &Owner{TransactionalID: "secret"}}},
			Groups:       []GroupHistory{{"secret", slices.Repeat([]Rebalance{{At: now, Cause: Rejoined}}, minRejoins)}},
			Backlogs:     []Backlog{{Partition: p, Group: "secret", Start: 5, End: 9}},
			Held:         []HeldRecords{{Partition: p, Holder: HeldByGroup, Name: "secret"}},
			Detached:     []DetachedRecords{{Partition: p}},
			Active:       []ActiveSegment{{Partition: p, Bytes: 1 << 30}},
			Uncompacted:  []StalledReplica{{Partition: p, Error: "write /d: no"}},
		})
	}
	before, isOpen := summaries(o), func(name string) bool { return name != "secret" }
	for _, cluster := range []bool{false, true} {
		text, err := json.Marshal(Diagnose(o.VisibleTo(Rights{cluster, isOpen, isOpen, isOpen}), now, time.Minute))
		if seen := string(text); err != nil || strings.Contains(seen, "secret") || !strings.Contains(seen, string(TransactionLong)) || strings.Contains(seen, "/d") != cluster {
			t.Errorf("%v: %s", err, text)
		}
	}
	if summaries(o) != before {
		t.Error("the next caller's observations have changed")
	}
}

func TestCommandsCanBePasted(t *testing.T) {
	for name, want := range map[string]string{
		"plain.name": "broker group delete plain.name --topic=-- -b 'a b'",
		"=a":         "broker group delete '=a' --topic=-- -b 'a b'",
		"$(x);'":     `broker group delete '$(x);'\''' --topic=-- -b 'a b'`,
		"--yes":      "broker group delete --topic=-- -b 'a b' -- --yes",
		"a\nb":       "",
		"a\xffb":     "",
	} {
		report := Report{Findings: []Finding{{Fixes: []Fix{forget(Backlog{Partition: Partition{"--", 0}, Group: name})}}}}
		if report.AddFlags("-b", "a b"); report.Findings[0].Fixes[0].Command != want {
			t.Errorf("%q: %s", name, report.Findings[0].Fixes[0].Command)
		}
	}
}

func TestTheManualHasEveryKind(t *testing.T) {
	source, err := os.ReadFile("finding.go")
	manual, manualErr := os.ReadFile("../../docs/doctor.md")
	kinds := regexp.MustCompile(`Kind = "(.*)"`).FindAllStringSubmatch(string(source), -1)
	if err != nil || manualErr != nil || len(kinds) == 0 {
		t.Fatal(err, manualErr, kinds)
	}
	for _, kind := range kinds {
		if !strings.Contains(string(manual), "| `"+kind[1]+"` |") {
			t.Errorf("docs/doctor.md has no row for %s", kind[1])
		}
	}
}
