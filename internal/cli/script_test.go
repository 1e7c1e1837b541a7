package cli

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/clientconfig"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/e2e/authority"
)

// patience bounds every wait for a broker.
const patience = time.Minute

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"broker": func() { os.Exit(Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) },
	})
}

// TestScripts runs the scripts in testdata. Beside testscript's own commands they have:
//
//	status N PROGRAM ARG...  run a program, which must exit with status N
//	serve FLAG...            start a broker on free ports, log to serve.log, and set $ADDR and $HTTP
//	stop TERM|INT|KILL       signal that broker and wait; unless killed, it must exit with status 0
//	get PATH                 print a page of that broker's HTTP server
//	certificate NAME         write a key and certificate to NAME.key, and their new authority's to NAME.crt
//	allow USER TYPE NAME OPERATION...  create ACLs on that broker, signed in by admin.properties
//	nodes start|kill N       start a cluster of three, or those of its nodes that are down, and set $ADDR; or kill one
//	nodes agree              wait until the nodes that run give the same metadata, since a command may ask any
//	join, begin, hang        add a member to a group, or leave a transaction open: see clients_test.go
//	await PATTERN PROGRAM ARG...  run a program until its output matches
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Values[serverKey{}] = new(server)
			env.Values[nodesKey{}] = new(nodes)
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Condition: func(name string) (bool, error) {
			if name != "root" {
				return false, errors.New("unknown condition")
			}
			return os.Geteuid() == 0, nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"status": scriptStatus, "serve": scriptServe, "stop": scriptStop, "get": scriptGet, "await": scriptAwait,
			"certificate": scriptCertificate, "allow": scriptAllow, "nodes": scriptNodes,
			"join": scriptJoin, "begin": scriptBegin, "hang": scriptHang,
		},
	})
}

func scriptStatus(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, exited := errors.AsType[*exec.ExitError](err); exited {
		status, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("the exit status is %d", status)
	}
}

func scriptAwait(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	eventually(ts, func() bool { return ts.Exec(args[1], args[2:]...) == nil && pattern.MatchString(ts.ReadFile("stdout")) })
}

func scriptCertificate(ts *testscript.TestScript, _ bool, args []string) {
	issuer := authority.New(args[0])
	ts.Check(os.WriteFile(ts.MkAbs(args[0]+".crt"), []byte(issuer.PEM()), 0o600))
	ts.Check(os.WriteFile(ts.MkAbs(args[0]+".key"), []byte(issuer.Issue("broker", time.Hour)), 0o600))
}

func scriptAllow(ts *testscript.TestScript, _ bool, args []string) {
	settings, err := config.ReadProperties(ts.MkAbs("admin.properties"))
	ts.Check(err)
	settings["ssl.truststore.location"] = ts.MkAbs(settings["ssl.truststore.location"])
	security, err := clientconfig.FromProperties(settings)
	ts.Check(err)
	client, err := kgo.NewClient(append(security.Options(), kgo.SeedBrokers(ts.Getenv("ADDR")))...)
	ts.Check(err)
	defer client.Close()
	request := kmsg.NewPtrCreateACLsRequest()
	for _, operation := range args[3:] {
		acl := kmsg.CreateACLsRequestCreation{
			Principal: "User:" + args[0], Host: "*", PermissionType: kmsg.ACLPermissionTypeAllow,
			ResourceName: args[2], ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		}
		ts.Check(errors.Join(acl.ResourceType.UnmarshalText([]byte(args[1])), acl.Operation.UnmarshalText([]byte(operation))))
		request.Creations = append(request.Creations, acl)
	}
	response, err := request.RequestWith(context.Background(), client)
	ts.Check(err)
	for _, result := range response.Results {
		ts.Check(kerr.ErrorForCode(result.ErrorCode))
	}
}

func eventually(ts *testscript.TestScript, done func() bool) {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			ts.Fatalf("gave up after %v", patience)
		}
	}
}

type serverKey struct{}

// server is a script's latest broker.
type server struct {
	process *os.Process
	// exited is closed once err is set.
	exited chan struct{}
	err    error
}

var servingLine = regexp.MustCompile(`serving\W+listen\W+([^ ,"]+)\W+http\W+([^ ,"]+)`)

func scriptServe(ts *testscript.TestScript, _ bool, args []string) {
	output, err := os.Create(ts.MkAbs("serve.log"))
	ts.Check(err)
	command := exec.Command("broker", append([]string{"serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"}, args...)...)
	command.Dir, command.Stdout, command.Stderr = ts.MkAbs("."), output, output
	for _, name := range []string{"GOCOVERDIR", "GORACE", "KAFKA_NUM_PARTITIONS"} {
		if value := ts.Getenv(name); value != "" {
			command.Env = append(command.Env, name+"="+value)
		}
	}
	ts.Check(errors.Join(command.Start(), output.Close()))

	exited := make(chan struct{})
	s := ts.Value(serverKey{}).(*server)
	*s = server{process: command.Process, exited: exited}
	go func() {
		s.err = command.Wait()
		close(exited)
	}()
	ts.Defer(func() {
		_ = command.Process.Kill() // It may have stopped already.
		<-exited
	})
	eventually(ts, func() bool {
		select {
		case <-exited:
			ts.Fatalf("%v\n%s", s.err, ts.ReadFile("serve.log"))
		default:
		}
		match := servingLine.FindStringSubmatch(ts.ReadFile("serve.log"))
		if match != nil {
			ts.Setenv("ADDR", match[1])
			ts.Setenv("HTTP", match[2])
		}
		return match != nil
	})
}

func scriptStop(ts *testscript.TestScript, _ bool, args []string) {
	s := ts.Value(serverKey{}).(*server)
	signal := map[string]syscall.Signal{"TERM": syscall.SIGTERM, "INT": syscall.SIGINT, "KILL": syscall.SIGKILL}[args[0]]
	ts.Check(s.process.Signal(signal))
	select {
	case <-s.exited:
	case <-time.After(patience):
		ts.Fatalf("the broker did not stop")
	}
	if s.err != nil && signal != syscall.SIGKILL {
		ts.Fatalf("%v\n%s", s.err, ts.ReadFile("serve.log"))
	}
}

func scriptGet(ts *testscript.TestScript, _ bool, args []string) {
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + ts.Getenv("HTTP") + args[0])
	ts.Check(err)
	_, err = io.Copy(ts.Stdout(), response.Body)
	ts.Check(errors.Join(err, response.Body.Close()))
}
