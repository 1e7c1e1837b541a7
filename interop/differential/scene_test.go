package differential

import (
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	defaultClient = "client"
	// newest is an upper bound on versions that rules none out.
	newest = math.MaxInt16
)

// scene is a sequence of requests about topics, groups and transactional ids of its own. It chooses
// each request by its random numbers and by Kafka's answers so far, and ends at the first difference.
type scene struct {
	*trial
	t      *testing.T
	random *rand.Rand
	round  int
	// client sends the requests that name no other.
	client string
	// prefix starts every name that the scene makes up.
	prefix string
	// sides holds Cordwood and then Kafka.
	sides  [2]*side
	topics map[string]topic
	// dealt counts the versions that have been taken from each range.
	dealt map[string]int
	// showing is the deliberate difference that the scene is to bring about, and shown says that it has.
	showing *difference
	shown   bool
}

func (tr *trial) newScene(t *testing.T, kind string, round int) *scene {
	tr.scenes++
	s := &scene{
		trial: tr, t: t, round: round, client: defaultClient,
		prefix: fmt.Sprintf("scene-%s-%d-", kind, round), topics: map[string]topic{}, dealt: map[string]int{},
	}
	s.random = rand.New(rand.NewPCG(*seed, uint64(crc32.ChecksumIEEE([]byte(s.prefix)))))
	s.sides = [2]*side{newSide(s, tr.cordwood), newSide(s, tr.kafka)}
	t.Cleanup(s.deleteTopics)
	return s
}

func (s *scene) name(suffix string) string { return s.prefix + suffix }

func (s *scene) oneIn(n int) bool { return s.random.IntN(n) == 0 }

func pick[T any](s *scene, choices ...T) T { return choices[s.random.IntN(len(choices))] }

// mostly returns the usual value five times in six.
func mostly[T any](s *scene, usual T, others ...T) T {
	if s.oneIn(6) {
		return pick(s, others...)
	}
	return usual
}

// some returns from least to most of the choices, each at most once.
func some[T any](s *scene, least, most int, choices ...T) []T {
	chosen := append([]T{}, choices...)
	s.random.Shuffle(len(chosen), func(i, j int) { chosen[i], chosen[j] = chosen[j], chosen[i] })
	return chosen[:min(least+s.random.IntN(most-least+1), len(chosen))]
}

// improvise takes count steps, and each of the given ones equally often.
func (s *scene) improvise(count int, steps ...func()) {
	var deck []func()
	for ; count > 0; count-- {
		if len(deck) == 0 {
			deck = some(s, len(steps), len(steps), steps...)
		}
		deck[0]()
		deck = deck[1:]
	}
}

// version deals out the advertised versions of a request in turn.
func (s *scene) version(key kmsg.Key) int16 { return s.versionIn(key, 0, newest) }

// versionIn is version within bounds. Successive rounds start at successive versions.
func (s *scene) versionIn(key kmsg.Key, least, most int16) int16 {
	advertised, found := s.advertised[key]
	if !found {
		s.t.Fatalf("%s is not advertised", key.Name())
	}
	least, most = max(least, advertised.least), min(most, advertised.most)
	deck := fmt.Sprint(key, least, most)
	s.dealt[deck]++
	return least + int16((int(*seed%1000)+s.round+s.dealt[deck])%int(most-least+1))
}

// ask sends a request to both brokers at its next version, compares their answers and returns Kafka's.
// If both close the connection, the answer is empty.
func ask[Response kmsg.Response](s *scene, request typed[Response]) Response {
	s.t.Helper()
	return askAt(s, s.version(kmsg.Key(request.Key())), request)
}

func askAt[Response kmsg.Response](s *scene, version int16, request typed[Response]) Response {
	s.t.Helper()
	return begin(s, s.client, version, request)()
}

// begin is askAt for a request that may wait for other clients. It returns the rest of the work.
func begin[Response kmsg.Response](s *scene, clientID string, version int16, request typed[Response]) func() Response {
	request.SetVersion(version)
	for _, d := range s.sides {
		d.send(clientID, request)
	}
	return func() Response {
		s.t.Helper()
		var answers [2]kmsg.Response
		for i, d := range s.sides {
			answers[i] = d.receive(clientID, request)
			d.settle(s.t, request)
		}
		if s.compare(request, answers[0], answers[1]); answers[1] == nil {
			return request.ResponseKind().(Response)
		}
		return answers[1].(Response)
	}
}

// leftover finds, in the path of a mismatch, a name that the test made up.
var leftover = regexp.MustCompile(`^[^:]*\[[^\]]*?(scene-\S+|` + barrierGroup + `)`)

func (s *scene) compare(request kmsg.Request, ours, theirs kmsg.Response) {
	s.t.Helper()
	s.compared[keyVersion{kmsg.Key(request.Key()), request.GetVersion()}]++
	if *transcript {
		s.t.Logf("%s\n  %.3000s", show(request), answerTree(theirs))
	}
	lines := slices.DeleteFunc(mismatches(kmsg.NameForKey(request.Key()), answerTree(ours), answerTree(theirs)), func(line string) bool {
		// Lists of everything include what other scenes have left, under ids that this one has no aliases for.
		name := leftover.FindStringSubmatch(line)
		return name != nil && !strings.HasPrefix(name[1], s.prefix) || s.excuses(line)
	})
	if len(lines) > 0 {
		s.t.Fatalf("with -seed %d, the answers to %s\ndiffer (Cordwood | Kafka):\n%.6000s", *seed, show(request), strings.Join(lines, "\n"))
	}
}
