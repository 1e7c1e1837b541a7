package suites

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/kafka"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

var (
	full       = flag.Bool("full", false, "give franz-go's pipelines their default size")
	replicated = flag.Bool("replicated", false, "run all of franz-go's tests on the cluster, as -full does too")
	only       = flag.String("only", "", "run only the top-level tests that match this expression, as SUITE/TEST")
)

const (
	brokerAddr  = "127.0.0.1:9092"
	saslAddr    = "127.0.0.1:9093"
	testTimeout = 8 * time.Minute
)

// suite is one project's tests, with what they expect of their surroundings.
type suite struct {
	name        string
	packages    []string
	environment []string
	settings    []string // The broker's.
	apart       string   // Top-level tests that match get a process each. A package's others share one.
	parallel    int      // How many tests run at once in a process.
	lanes       int      // How many brokers share out the processes, which mostly wait.
	cluster     bool     // Each lane has the README's cluster in place of a broker.
	subset      string   // If set, only the top-level tests that match are run.
}

func TestFranzGo(t *testing.T) {
	t.Parallel()
	environment := []string{
		"KGO_SEEDS=" + brokerAddr, "KGO_TEST_RF=1", "KGO_LOG_LEVEL=none",
		"KGO_TEST_SCRAM_SEEDS=" + saslAddr, "KGO_TEST_SCRAM=adminscram256:admin-secret-256",
	}
	if !*full {
		environment = append(environment, "KGO_TEST_RECORDS=30000")
	}
	suite{
		name:        "franz-go",
		packages:    []string{"github.com/twmb/franz-go/pkg/kgo"},
		environment: environment,
		apart:       "(?i)ETL$", // In one process, the pipelines would wait for each other.
		parallel:    8,
		lanes:       3,
	}.run(t)
}

func TestFranzGoOnACluster(t *testing.T) {
	t.Parallel()
	if *rig.Reference {
		t.Skip("the recipe is Cordwood's")
	}
	s := suite{
		name:        "franz-go",
		packages:    []string{"github.com/twmb/franz-go/pkg/kgo"},
		environment: []string{"KGO_TEST_RF=3", "KGO_LOG_LEVEL=none"},
		apart:       "(?i)ETL$",
		parallel:    8,
		lanes:       3,
		cluster:     true,
	}
	switch {
	case *full:
	case *replicated:
		s.environment = append(s.environment, "KGO_TEST_RECORDS=30000")
	default:
		s.environment, s.subset = append(s.environment, "KGO_TEST_RECORDS=3000"), "^TestTxnEtl$"
	}
	s.run(t)
}

func TestKafkaGo(t *testing.T) {
	t.Parallel()
	const module = "github.com/segmentio/kafka-go"
	suite{
		name:        "kafka-go",
		packages:    []string{module, module + "/compress", module + "/sasl", module + "/topics"},
		environment: []string{"KAFKA_VERSION=" + kafka.Release, "KAFKA_SKIP_NETTEST=1"},
		// All but the last are in the suite's own set-up. That is Kafka's default, on which tests rely to get
		// two members into one generation.
		settings: []string{
			"advertised.listeners=PLAINTEXT://localhost:9092,SASL_PLAINTEXT://localhost:9093",
			"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "allow.everyone.if.no.acl.found=true",
			"message.max.bytes=200000000", "group.initial.rebalance.delay.ms=3000",
		},
		apart:    "^Test", // Some panic when they fail.
		parallel: 3,       // Some allow a request only a second.
		lanes:    4,
	}.run(t)
}

// job is the top-level tests that run in one process.
type job struct {
	binary, dir string
	tests       []string
}

func (s suite) run(t *testing.T) {
	exceptions := readExceptions(t, filepath.Join("testdata", s.name+".txt"))
	if s.cluster {
		exceptions = append(exceptions, readExceptions(t, filepath.Join("testdata", s.name+"-cluster.txt"))...)
	}
	jobs := s.compile(t)
	queue, tests := make(chan job, len(jobs)), []string{}
	for _, job := range jobs {
		queue <- job
		tests = append(tests, job.tests...)
	}
	close(queue)
	if unknown := len(exceptions) - len(exceptions.under(tests)); unknown > 0 && *only == "" && s.subset == "" {
		t.Errorf("%d of the listed tests are not in the suite", unknown)
	}
	if *rig.Reference {
		s.lanes = 1 // Several JVMs starve each other of the processor, and the tests have timeouts.
	}
	var (
		lanes sync.WaitGroup
		mutex sync.Mutex
		tally = map[outcome]int{}
	)
	for lane := range min(s.lanes, len(jobs)) {
		lanes.Go(func() {
			t.Run(fmt.Sprint("lane-", lane), func(t *testing.T) {
				s, brokers := s.startIsolated(t)
				for job := range queue {
					outcomes := s.check(t, job, exceptions.under(job.tests))
					if slices.ContainsFunc(brokers, func(broker *server.Server) bool { return !broker.Running() }) {
						t.Fatalf("a broker ended during %v", job.tests)
					}
					mutex.Lock()
					for _, outcome := range outcomes {
						tally[outcome]++
					}
					mutex.Unlock()
				}
			})
		})
	}
	lanes.Wait()
	t.Logf("%d top-level tests; with their subtests: %v", len(tests), tally)
}

// check runs a job, and holds its outcomes against the exceptions that concern it.
func (s suite) check(t *testing.T, job job, listed exceptions) map[string]outcome {
	began := time.Now()
	output, err := s.execute(t, job, listed.omitted())
	if took := time.Since(began); took > 5*time.Second {
		t.Logf("the process that begins with %s took %.0f s", job.tests[0], took.Seconds())
	}
	outcomes := parseOutcomes(job.tests, output)
	faults := listed.check(outcomes, *rig.Reference)
	if err != nil && !slices.Contains(slices.Collect(maps.Values(outcomes)), fail) {
		faults = append(faults, fmt.Sprintf("the process of %s failed outside its tests: %v", job.tests[0], err))
	}
	if len(faults) > 0 {
		t.Errorf("%s\n%s", strings.Join(faults, "\n"), abridge(output, outcomes))
	}
	return outcomes
}

// compile builds the suite, which may fetch modules, and lists its tests.
func (s suite) compile(t *testing.T) (jobs []job) {
	wanted, err := regexp.Compile(*only)
	rig.Check(t, err)
	output := func(name string, arguments ...string) string {
		var stderr strings.Builder
		command := exec.CommandContext(t.Context(), name, arguments...)
		command.Stderr = &stderr
		stdout, err := command.Output()
		if err != nil {
			t.Fatalf("%s: %v\n%s", command, err, &stderr)
		}
		return strings.TrimSpace(string(stdout))
	}
	for _, path := range s.packages {
		binary := filepath.Join(t.TempDir(), "suite.test")
		output("go", "test", "-c", "-vet=off", "-ldflags=-w", "-o", binary, path)
		dir := output("go", "list", "-f", "{{.Dir}}", path)
		shared := job{binary: binary, dir: dir}
		for test := range strings.FieldsSeq(output(binary, "-test.list", "^Test")) {
			switch {
			case !wanted.MatchString(s.name + "/" + test), !regexp.MustCompile(s.subset).MatchString(test):
			case regexp.MustCompile(s.apart).MatchString(test):
				jobs = append(jobs, job{binary: binary, dir: dir, tests: []string{test}})
			default:
				shared.tests = append(shared.tests, test)
			}
		}
		if len(shared.tests) > 0 {
			jobs = append(jobs, shared)
		}
	}
	return jobs
}

// startIsolated starts a lane's brokers, and returns the suite as it is to be run against them.
func (s suite) startIsolated(t *testing.T) (suite, []*server.Server) {
	if !s.cluster {
		return s, []*server.Server{s.startIsolatedBroker(t)}
	}
	cluster := rig.NewCluster(t)
	rig.Check(t, leaveNetwork())
	rig.Check(t, cluster.Start())
	s.environment = append(slices.Clip(s.environment), "KGO_SEEDS="+strings.Join(cluster.Addrs(), ","))
	return s, cluster.Nodes
}

// startIsolatedBroker takes the calling goroutine off the network, and starts a broker there on brokerAddr.
func (s suite) startIsolatedBroker(t *testing.T) *server.Server {
	broker := rig.NewBroker(t, brokerAddr, slices.Concat(listenerSettings, s.settings)...) // This may still fetch modules or jars.
	if at := slices.Index(broker.Command, "--listen"); at >= 0 {
		broker.Command = slices.Delete(broker.Command, at, at+2)
	}
	rig.Check(t, leaveNetwork())
	rig.Check(t, broker.Start())
	rig.Check(t, broker.Await(createUsers))
	rig.Check(t, broker.CreateTopic("test-writer-0", 1, nil)) // Tests of kafka-go expect what earlier ones leave behind.
	return broker
}

func (s suite) execute(t *testing.T, job job, omitted []string) (string, error) {
	requireOnlyLoopback(t)
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout+time.Minute)
	defer cancel()
	command := exec.CommandContext(ctx, job.binary, "-test.v", fmt.Sprint("-test.parallel=", s.parallel), "-test.timeout="+testTimeout.String(),
		"-test.run=^("+strings.Join(job.tests, "|")+")$", "-test.skip="+strings.Join(omitted, "|"))
	// Go's own resolver cannot ask a daemon outside the namespace, as the C library's might.
	command.Env = append([]string{"GODEBUG=netdns=go", "TMPDIR=" + t.TempDir()}, s.environment...)
	command.Dir, command.SysProcAttr = job.dir, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := command.CombinedOutput()
	return string(output), err
}
