package broker

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cordwood/cordwood/internal/browse"
	"github.com/cordwood/cordwood/internal/console"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/log"
)

const consoleAPI = "/console/api/"

func consoleAnswer[Answer any](t *testing.T, b *Broker, path string) (answer Answer) {
	t.Helper()
	code, body := get(t, b.HTTPAddr(), consoleAPI+path)
	if code != http.StatusOK {
		t.Fatalf("%s: %d %s", path, code, body)
	}
	must(t, json.Unmarshal([]byte(body), &answer))
	return answer
}

// consoleRows has some fields of each row of a table.
func consoleRows(t *testing.T, b *Broker, path string, fields ...string) string {
	t.Helper()
	var rows []string
	for _, row := range consoleAnswer[struct{ Rows []map[string]json.RawMessage }](t, b, path).Rows {
		var values []string
		for _, field := range fields {
			values = append(values, strings.ReplaceAll(string(row[field]), `"`, ""))
		}
		rows = append(rows, strings.Join(values, " "))
	}
	return strings.Join(rows, "; ")
}

func (f fixture) commitOffset(group, topic string, partition int32, offset int64) {
	f.t.Helper()
	offsets := kadm.Offsets{}
	offsets.AddOffset(topic, partition, offset, -1)
	must(f.t, f.admin.CommitAllOffsets(bounded(f.t), group, offsets))
}

func (f fixture) logOf(name string, index int32) *log.Log {
	topic := f.replicas.Topic(name)
	partition, err := topic.Partition(index, replica.NoEpoch)
	must(f.t, err)
	return partition.Log
}

// Alice may read the topic alices and describe the group hers. The admin sees what she must not.
func TestEveryConsoleRouteRefusesSomebody(t *testing.T) {
	s := startSecured(t, map[string]string{"offsets.topic.num.partitions": "1", "log.initial.task.delay.ms": "86400000"})
	s.admitAlice()
	s.createTopic("glimpsed", 1)
	_, err := s.admin.CreateACLs(bounded(t), kadm.NewACLs().Allow("User:alice").AllowHosts("*").
		Topics("glimpsed").Groups("hers").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpDescribe))
	must(t, err)
	_, err = s.admin.AlterTopicConfigs(bounded(t), []kadm.AlterConfig{{Name: "retention.bytes", Value: new("1")}, {Name: "retention.hold.groups", Value: new("*")}}, "alices")
	must(t, err)
	for _, topic := range []string{"alices", "hidden"} {
		for range 2 {
			_, err := s.logOf(topic, 0).AppendRecords(bounded(t), log.Record{Value: []byte("record")})
			must(t, cmp.Or(err, s.logOf(topic, 0).Roll()))
		}
		s.commitOffset("hers", topic, 0, 0)
		s.commitOffset("hidden-group", topic, 0, 0)
	}
	_, err = s.logOf("hidden", 0).DeleteRecords(1) // The doctor names the groups that this passes.
	must(t, err)

	type guard struct {
		// Alice is refused each of forbidden. Each of filtered names something hidden to the admin, and not to her.
		forbidden, filtered []string
	}
	guards := map[string]guard{
		"/{$}": {}, "/console/assets/{name...}": {}, // These hold no data, so the sign-in is all.
		consoleAPI + "cluster":       {filtered: []string{""}},
		consoleAPI + "activity":      {forbidden: []string{""}},
		consoleAPI + "findings":      {filtered: []string{""}},
		consoleAPI + "topics":        {filtered: []string{"", "sort=bytes"}},
		consoleAPI + "partitions":    {forbidden: []string{"topic=hidden"}},
		consoleAPI + "settings":      {forbidden: []string{"topic=alices"}},
		consoleAPI + "segments":      {forbidden: []string{"topic=hidden"}, filtered: []string{"topic=alices"}},
		consoleAPI + "records":       {forbidden: []string{"topic=glimpsed", "topic=hidden&from=record", "topic=__consumer_offsets"}},
		consoleAPI + "groups":        {forbidden: []string{"topic=hidden"}, filtered: []string{"", "sort=lag", "topic=alices"}},
		consoleAPI + "group-offsets": {forbidden: []string{"group=hidden-group"}, filtered: []string{"group=hers"}},
		consoleAPI + "group-members": {forbidden: []string{"group=hidden-group"}, filtered: []string{"group=hers"}},
	}
	alice, admin := basic("alice", alicePassword), basic("admin", adminPassword)
	hidden := func(answer string) bool {
		return strings.Contains(answer, "hidden") || strings.Contains(answer, `"topics":3`)
	}
	for _, pattern := range console.Routes() {
		g, listed := guards[pattern]
		if !listed || strings.HasPrefix(pattern, consoleAPI) && len(g.forbidden)+len(g.filtered) == 0 {
			t.Errorf("%s has no case of a refusal", pattern)
		}
		path := strings.NewReplacer("{$}", "", "{name...}", "main.js").Replace(pattern) + "?"
		if got := s.fetch(path, "", ""); !strings.HasPrefix(got, "401") {
			t.Errorf("%s without a sign-in: %s", path, got)
		}
		for _, query := range g.forbidden {
			hers, absent := s.fetch(path+query, "", alice), s.fetch(path+strings.Replace(query, "hidden", "absent", 1), "", alice)
			if his := s.fetch(path+query, "", admin); !strings.HasPrefix(hers, "403") || hers != absent || !strings.HasPrefix(his, "200") {
				t.Errorf("%s%s: alice gets %s, for what is absent %s, and the admin %s", path, query, hers, absent, his)
			}
		}
		for _, query := range g.filtered {
			hers, his := s.fetch(path+query, "", alice), s.fetch(path+query, "", admin)
			if !strings.HasPrefix(hers, "200") || hidden(hers) || !hidden(his) {
				t.Errorf("%s%s: alice gets %s, and the admin %s", path, query, hers, his)
			}
		}
	}
	if got := s.fetch(consoleAPI+"records?topic=alices", "", alice); !strings.Contains(got, `"offset":"1"`) {
		t.Errorf("alice cannot read her own topic: %s", got)
	}
	if !strings.Contains(s.log.String(), "request=Console") {
		t.Error("no refusal was audited")
	}
}

func TestConsoleChangesNothing(t *testing.T) {
	f := start(t, inMemory(Options{}))
	f.createTopic("orders", 1)
	before := f.replicas.Image().Sequence()
	for _, pattern := range console.Routes() {
		path := strings.NewReplacer("{$}", "", "{name...}", "main.js").Replace(pattern)
		for _, query := range []string{"?topic=orders&group=new", "?topic=new", ""} {
			if code, body := get(t, f.HTTPAddr(), path+query); code != http.StatusOK && code != http.StatusNotFound {
				t.Errorf("%s%s: %d %s", path, query, code, body)
			}
		}
		response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Post("http://"+f.HTTPAddr()+path, "text/plain", nil)
		must(t, err)
		if must(t, response.Body.Close()); response.StatusCode != http.StatusMethodNotAllowed {
			t.Errorf("a POST to %s gave %d", path, response.StatusCode)
		}
	}
	if image := f.replicas.Image(); image.Sequence() != before || image.TopicCount() != 1 {
		t.Errorf("the metadata has changed, and has %d topics", image.TopicCount())
	}
}

func TestConsoleAnswersToItsOwnNames(t *testing.T) {
	f := start(t, inMemory(Options{Settings: map[string]string{
		"http.allowed.hosts": "Console.example", "advertised.listeners": "PLAINTEXT://advertised.example:9092",
	}}))
	status := func(path, host, site string) int {
		request, err := http.NewRequestWithContext(bounded(t), http.MethodGet, "http://"+f.HTTPAddr()+path, nil)
		must(t, err)
		request.Host = host
		request.Header.Set("Sec-Fetch-Site", site)
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		must(t, err)
		must(t, response.Body.Close())
		return response.StatusCode
	}
	for host, want := range map[string]int{
		"localhost:1": 200, "10.1.2.3": 200, "[::1]:9644": 200, "console.EXAMPLE.:80": 200, "advertised.example": 200,
		"other.example": 403, "localhost.other.example": 403, "127.0.0.1.other.example:9644": 403,
	} {
		wantEqual(t, host, []int{status("/", host, ""), status(consoleAPI+"topics", host, ""), status("/metrics", host, ""), status("/readyz", host, "")},
			[]int{want, want, want, 200})
	}
	wantEqual(t, "from another site", []int{status("/", "localhost", "cross-site"), status(consoleAPI+"topics", "localhost", "cross-site")}, []int{200, 403})
	if _, err := Start(t.Context(), inMemory(Options{Settings: map[string]string{"http.allowed.hosts": "https://console.example"}})); err == nil {
		t.Error("a URL was taken for a host name")
	}
}

func TestConsoleSearchesSortsAndPages(t *testing.T) {
	f := start(t, inMemory(Options{Settings: map[string]string{"offsets.topic.num.partitions": "2"}}))
	f.createTopic("Oak", 52)
	f.createTopic("soak", 1)
	f.createTopic("birch", 1)
	f.produce("Oak", 51, "a")
	f.produce("birch", 0, "a", "b", "c")
	f.commitOffset("early", "Oak", 51, 1)
	f.commitOffset("late", "Oak", 51, 0)
	f.commitOffset("late", "birch", 0, 1)
	for _, test := range []struct{ path, fields, want string }{
		{"topics", "name partitions offsets", "Oak 52 1; birch 1 3; soak 1 0"},
		{"topics?sort=-bytes", "name", "birch; Oak; soak"},
		{"topics?search=OAK&sort=partitions&page=9", "name", "soak; Oak"},
		{"topics?internal=1&search=__", "name internal", "__consumer_offsets true"},
		{"partitions?topic=Oak&page=2", "index high_watermark", "50 0; 51 1"},
		{"groups", "id lag topics", "early 0 [Oak]; late 3 [Oak,birch]"},
		{"groups?sort=-lag", "id lag", "late 3; early 0"},
		{"groups?topic=birch", "id lag", "late 2"},
		{"group-offsets?group=late&sort=-lag", "topic partition committed lag", "birch 0 1 2; Oak 51 0 1"},
	} {
		wantEqual(t, test.path, consoleRows(t, f.Broker, test.path, strings.Fields(test.fields)...), test.want)
	}
	for path, want := range map[string]string{
		"segments?topic=Oak&partition=52": "the topic's last is 51", "records?topic=Oak&from=offset&offset=-1": "must be a whole number",
		"records?topic=Oak&from=middle": "not from", "records?topic=Oak&cursor=1.x": "cursor", "records?topic=Oak&filter=" + strings.Repeat("x", 257): "256 bytes",
	} {
		if code, body := get(t, f.HTTPAddr(), consoleAPI+path); code/100 != 4 || !strings.Contains(body, want) {
			t.Errorf("%s: %d %s", path, code, body)
		}
	}
}

func TestConsoleOfAnyNodeShowsTheCluster(t *testing.T) {
	c := startCluster(t, map[string]string{"group.initial.rebalance.delay.ms": "0"})
	c.createWith("orders", []int32{1})
	c.createTopic("spread", 3, 1)
	c.produce("orders", "a", "b", "c")
	c.commitAt("billing", "orders", 0, 1)
	client := c.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ConsumerGroup("readers"), kgo.ConsumeTopics("spread"), kgo.ClientID("one"), kgo.DisableAutoCommit())
	for index := range int32(3) {
		must(t, client.ProduceSync(bounded(t), &kgo.Record{Topic: "spread", Partition: index}).FirstErr())
	}
	must(t, client.PollFetches(bounded(t)).Err())
	// A node may be a moment behind the metadata, or slow to answer.
	await := func(id int32, path, want string) {
		t.Helper()
		awaitPage(t, c.nodes[id].HTTPAddr(), consoleAPI+path, http.StatusOK, want)
	}
	for id := range c.nodes {
		await(id, "topics", `"name":"spread","internal":false,"partitions":3,"replicas":1,"offsets":"3"`)
		await(id, "records?topic=spread&from=oldest", `"next":"1.1.1","left":"0"`)
		await(id, "records?topic=orders&from=record&offset=1", `"value":{"data":"Yg==","size":1}`)
		await(id, "segments?topic=orders", `{"id":"billing","escaped":"billing","offset":"1","lag":"2"}`)
		await(id, "groups", `"topics":["orders"],"topic_count":1,"lag":"2","partial":false`)
		await(id, "group-members?group=readers", `"assigned":{"spread":[0,1,2]}`)
	}
	eventually(t, "every broker has a sample", func() bool {
		activity := consoleAnswer[browse.Activity](t, c.nodes[2].Broker, "activity")
		return len(activity.Latest) == 3 && activity.Latest[1].DiskTotalBytes > 0 &&
			slices.ContainsFunc(activity.Samples, func(s extension.Sample) bool { return s.ProducedRecords > 0 && s.P99Ms > 0 })
	})

	client.Close()
	c.stop(1)
	c.await("broker 1 is fenced", func(image *metadata.Image) bool {
		broker, _ := image.Broker(1)
		return broker.State == metadata.Fenced
	})
	await(2, "topics?search=orders", `"unmeasured":1,"offline":1`)
	await(2, "records?topic=orders", `"failures":{"a partition has no leader":[0]}`)
	await(2, "groups?search=billing", `"lag":"0","partial":true`)
}

// BenchmarkConsoleSegments describes a log of 100,000 segments.
func BenchmarkConsoleSegments(b *testing.B) {
	broker, err := Start(b.Context(), inMemory(Options{}))
	if err != nil {
		b.Fatal(err)
	}
	defer func() { _ = broker.Close() }()
	created := broker.replicas.CreateTopics([]replica.NewTopic{{Name: "old", Partitions: 1, ReplicationFactor: 1}}, false)[0]
	topic := broker.replicas.Topic("old")
	partition, err := topic.Partition(0, replica.NoEpoch)
	for i := 0; i < 100_000 && err == nil; i++ {
		if _, err = partition.Log.AppendRecords(b.Context(), log.Record{}); err == nil {
			err = partition.Log.Roll()
		}
	}
	for err = cmp.Or(created.Err, err); err == nil && b.Loop(); {
		var described extension.SegmentsResponse
		if described, err = broker.consoleSource.Load().Browser.Segments(b.Context(), browse.Partition{Topic: topic.ID}, 0); len(described.Runs) > 122 {
			err = fmt.Errorf("it has %d runs", len(described.Runs))
		}
	}
	if err != nil {
		b.Fatal(err)
	}
}
