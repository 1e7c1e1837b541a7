package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/authority"
	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
)

var (
	siege  = flag.Duration("siege", 0, "have 1,000 misbehaving clients besiege the broker for this `long` in each of eight rounds")
	orders = flag.String("siege-orders", "", "for the process of the besiegers, which the test starts itself")
)

const (
	besiegers = 1000
	// The broker is given the GOMEMLIMIT that it would set itself in a cgroup of capBytes. Nothing enforces
	// the cap: its peak resident memory is compared with it.
	capBytes     = 512 << 20
	goLimit      = "GOMEMLIMIT=384MiB"
	servedWithin = 2 * time.Second

	siegeTopic      = "besieged"
	siegePartitions = 100
	siegeLaid       = "all have connected"
	healthyTopic    = "healthy"
)

// tactic is what a besieger sends on each connection. It reads the replies only if it has to send more.
type tactic struct {
	sent    []byte
	repeats bool
	// returns has it connect again whenever it is closed, from an address of its own. From the healthy
	// clients' address, nothing could tell it from a newcomer.
	returns bool
}

func TestSiegeLeavesHealthyClientsServed(t *testing.T) {
	if *orders != "" {
		obey(t, strings.Split(*orders, ","))
		return
	}
	if *siege == 0 {
		t.Skip("needs -siege, and the machine to itself")
	}
	for _, plan := range []string{"stall", "never read", "inflate", "all and return"} {
		for _, protocol := range []string{"PLAINTEXT", "SSL"} {
			t.Run(plan+"/"+protocol, func(t *testing.T) { besiege(t, plan, protocol) })
		}
	}
}

func tacticsOf(t *testing.T, plan string) []tactic {
	switch plan {
	case "stall":
		return stalls()
	case "never read":
		return unread()
	case "inflate":
		return inflations(t)
	}
	all := slices.Concat(stalls(), unread(), inflations(t))
	for i := range all {
		all[i].returns = true
	}
	return all
}

func producing(batch []byte) []byte {
	return client.Encode(client.ProduceRequest(client.Part{Topic: siegeTopic, Batch: batch}))
}

// stalls send most of a large request, or the start of a huge one.
func stalls() []tactic {
	large, huge := producing(make([]byte, 1_000_000)), producing(make([]byte, 90<<20))
	most := tactic{sent: large[:len(large)-1]}
	return append(slices.Repeat([]tactic{most}, 7), tactic{sent: huge[:10_000]}, tactic{sent: huge[:300_000]}, tactic{sent: huge[:3<<20]})
}

// unread ask for replies that the broker has to build in memory, and for ones that it sends from files.
func unread() []tactic {
	everywhere := map[int32]int64{}
	for partition := range int32(siegePartitions) {
		everywhere[partition] = 0
	}
	topic := kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: siegeTopic}
	var tactics []tactic
	for _, request := range []kmsg.Request{
		client.FetchRequest(siegeTopic, everywhere, 0),
		client.FetchRequest(healthyTopic, map[int32]int64{0: 0}, 0),
		&kmsg.DescribeConfigsRequest{Resources: slices.Repeat([]kmsg.DescribeConfigsRequestResource{topic}, 100), IncludeDocumentation: true},
	} {
		tactics = append(tactics, tactic{sent: bytes.Repeat(client.Encode(request), 20)})
	}
	return tactics
}

// inflations are batches of 200 records of 1 MiB each.
func inflations(t *testing.T) (tactics []tactic) {
	zstdWith := func(windowBytes int) func(io.Writer) (io.WriteCloser, error) {
		return func(w io.Writer) (io.WriteCloser, error) { return zstd.NewWriter(w, zstd.WithWindowSize(windowBytes)) }
	}
	for _, format := range []struct {
		codec kgo.CompressionCodecType
		open  func(io.Writer) (io.WriteCloser, error)
	}{
		{kgo.CodecGzip, func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil }},
		{kgo.CodecZstd, zstdWith(2 << 20)},
		{kgo.CodecZstd, zstdWith(128 << 20)},
	} {
		const count = 200
		var compressed bytes.Buffer
		w, err := format.open(&compressed)
		check(t, err)
		for n := range int32(count) {
			record := kmsg.Record{OffsetDelta: n, Value: make([]byte, 1<<20)}
			record.Length = int32(len(record.AppendTo(nil)) - 1)
			_, err = w.Write(record.AppendTo(nil))
			check(t, err)
		}
		check(t, w.Close())
		const headerBytesAfterLength = 49
		tactics = append(tactics, tactic{repeats: true, sent: producing(client.Seal(kmsg.RecordBatch{
			Length: int32(headerBytesAfterLength + compressed.Len()), Magic: 2, Attributes: int16(format.codec),
			LastOffsetDelta: count - 1, NumRecords: count, ProducerID: -1, FirstSequence: -1, Records: compressed.Bytes(),
		}))})
	}
	return tactics
}

// target is a listener of a running broker.
type target struct {
	addr     string
	security *tls.Config
}

func startTarget(t *testing.T, protocol string) (*server.Server, target) {
	addr, err := server.FreeAddr()
	check(t, err)
	trusted, keys := authority.New("siege"), filepath.Join(t.TempDir(), "keys.pem")
	check(t, os.WriteFile(keys, []byte(trusted.Issue("broker", time.Hour)), 0o600))
	broker := newBroker(t, filepath.Join(t.TempDir(), "data"), "ssl.keystore.location="+keys, "log.durability=page-cache",
		"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,TARGET:"+protocol)
	at := slices.Index(broker.Command, "--listen")
	broker.Command[at], broker.Command[at+1] = "--set", fmt.Sprintf("listeners=PLAINTEXT://%s,TARGET://%s", broker.Addr, addr)
	broker.Command = append([]string{"env", goLimit}, broker.Command...)
	check(t, broker.Start())
	check(t, broker.CreateTopic(siegeTopic, siegePartitions, nil))
	check(t, broker.CreateTopic(healthyTopic, 1, nil))
	conn := dial(t, broker)
	for partition := range int32(siegePartitions) {
		_, err := conn.Produce(siegeTopic, partition, client.Batch{Records: []kmsg.Record{{Value: make([]byte, 10_000)}}}.Encode())
		check(t, err)
	}
	if protocol == "SSL" {
		security := trusted.Client("")
		security.ServerName = "127.0.0.1"
		return broker, target{addr, security}
	}
	return broker, target{addr: addr}
}

// obey runs the besiegers until the standard input ends, and prints a line once all have connected. They
// have a process of their own so that the healthy clients do not queue behind their goroutines.
func obey(t *testing.T, orders []string) {
	tactics, to := tacticsOf(t, orders[0]), target{addr: orders[2]}
	if orders[1] == "SSL" {
		to.security = &tls.Config{InsecureSkipVerify: true}
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	var connected atomic.Int64
	for n := range besiegers {
		arrived := sync.OnceFunc(func() {
			if connected.Add(1) == besiegers {
				fmt.Println(siegeLaid)
			}
		})
		running.Go(func() {
			how := tactics[n%len(tactics)]
			for !to.misbehave(ctx, how, arrived) || how.returns {
				if time.Sleep(100 * time.Millisecond); ctx.Err() != nil {
					return
				}
			}
		})
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	cancel()
	running.Wait()
}

// sendBesiegers starts their process, which ends with the test. The result reports whether all have connected.
func sendBesiegers(t *testing.T, orders ...string) func() bool {
	self, err := os.Executable()
	check(t, err)
	output, err := os.Create(filepath.Join(t.TempDir(), "besiegers.log"))
	check(t, err)
	command := exec.Command(self, "-test.run=^TestSiege", "-broker", *binary, "-siege-orders", strings.Join(orders, ","))
	command.Stdout, command.Stderr = output, output
	input, err := command.StdinPipe()
	check(t, err)
	check(t, command.Start())
	t.Cleanup(func() { check(t, errors.Join(input.Close(), command.Wait(), output.Close())) })
	deadline := time.Now().Add(time.Minute)
	return func() bool {
		printed, err := os.ReadFile(output.Name())
		laid := bytes.Contains(printed, []byte(siegeLaid))
		if check(t, err); !laid && time.Now().After(deadline) {
			t.Fatalf("the besiegers did not all connect: %s", printed)
		}
		return laid
	}
}

func besiege(t *testing.T, plan, protocol string) {
	broker, to := startTarget(t, protocol)
	regular := to.newClient(t, 0)
	defer regular.Close()
	roundTrip(t, regular)

	isLaid := sendBesiegers(t, plan, protocol, to.addr)
	// The regular client is timed from the first moment. The siege counts as laid, and newcomers start to
	// come, once every besieger has connected.
	var worstRegular, worstNewcomer time.Duration
	rounds := 0
	for began, end := time.Now(), time.Now().Add(*siege); rounds == 0 || began.Before(end); began = time.Now() {
		offset := roundTrip(t, regular)
		worstRegular = max(worstRegular, time.Since(began))
		if began = time.Now(); !isLaid() {
			end = began.Add(*siege)
			continue
		}
		newcomer := to.newClient(t, offset+1)
		roundTrip(t, newcomer)
		worstNewcomer = max(worstNewcomer, time.Since(began))
		newcomer.Close()
		rounds++
	}
	_, peakBytes, err := broker.Resident()
	check(t, err)
	t.Logf("%d rounds; slowest: regular client %v, newcomer %v; peak memory %d MiB",
		rounds, worstRegular.Round(time.Millisecond), worstNewcomer.Round(time.Millisecond), peakBytes>>20)
	if max(worstRegular, worstNewcomer) > servedWithin || peakBytes > capBytes {
		t.Errorf("want every round within %v and %d MiB", servedWithin, capBytes>>20)
	}
}

// misbehave returns when the broker has closed the connection, and reports whether it had been set up.
func (to target) misbehave(ctx context.Context, how tactic, arrived func()) bool {
	var dialer net.Dialer
	if how.returns {
		dialer.LocalAddr = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}
	}
	conn, err := dialer.DialContext(ctx, "tcp", to.addr)
	if err != nil {
		return false
	}
	socket := conn.(*net.TCPConn)
	defer socket.Close() //nolint:errcheck // It is of no further use.
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	// The kernel's buffers on this side would take gigabytes from the machine.
	_, _, _ = socket.SetReadBuffer(16<<10), socket.SetWriteBuffer(64<<10), socket.SetLinger(0)
	if to.security != nil {
		secure := tls.Client(socket, to.security)
		if conn = secure; secure.HandshakeContext(ctx) != nil {
			return false
		}
	}
	arrived()
	for _, err = conn.Write(how.sent); err == nil && how.repeats; _, err = conn.Write(how.sent) {
		if _, err = conn.Read(make([]byte, 1000)); err != nil {
			return true
		}
	}
	for err == nil { // An empty write finds out that the connection has been reset.
		time.Sleep(200 * time.Millisecond)
		_, err = socket.Write(nil)
	}
	return true
}

func (to target) newClient(t *testing.T, fromOffset int64) *kgo.Client {
	options := []kgo.Opt{
		kgo.SeedBrokers(to.addr), kgo.DefaultProduceTopic(healthyTopic), kgo.ProducerBatchCompression(kgo.ZstdCompression()),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{healthyTopic: {0: kgo.NewOffset().At(fromOffset)}}),
		kgo.FetchMaxWait(500 * time.Millisecond),
	}
	if to.security != nil {
		options = append(options, kgo.DialTLSConfig(to.security))
	}
	healthy, err := kgo.NewClient(options...)
	check(t, err)
	return healthy
}

// roundTrip produces a large batch that compresses a little, reads it back, and returns its offset.
func roundTrip(t *testing.T, healthy *kgo.Client) int64 {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	value := make([]byte, 950_000)
	_, _ = rand.Read(value[:800_000]) // It cannot fail.
	record, err := healthy.ProduceSync(ctx, &kgo.Record{Value: value}).First()
	check(t, err)
	for {
		fetches := healthy.PollFetches(ctx)
		check(t, fetches.Err())
		if slices.ContainsFunc(fetches.Records(), func(r *kgo.Record) bool { return bytes.Equal(r.Value, value) }) {
			return record.Offset
		}
	}
}
