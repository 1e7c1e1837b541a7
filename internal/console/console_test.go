package console

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func serve(t *testing.T, options Options) (*Server, string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := Serve(listener, options)
	t.Cleanup(func() {
		if err := server.Close(); err != nil {
			t.Error(err)
		}
	})
	return server, listener.Addr().String()
}

type reply struct {
	code   int
	body   string
	header http.Header
}

func request(t *testing.T, method, addr, path string) reply {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, "http://"+addr+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return reply{response.StatusCode, string(body), response.Header}
}

func TestProbesFollowThePhase(t *testing.T) {
	var phase atomic.Pointer[Phase]
	_, addr := serve(t, Options{Status: func() Status { return Status{Phase: *phase.Load()} }})
	for _, test := range []struct {
		phase          Phase
		healthy, ready int
	}{{Recovering, 200, 503}, {Serving, 200, 200}, {Stopping, 200, 503}, {Failed, 503, 503}} {
		phase.Store(&test.phase)
		for path, want := range map[string]int{"/healthz": test.healthy, "/readyz": test.ready} {
			if got := request(t, http.MethodGet, addr, path); got.code != want || got.body != string(test.phase)+"\n" {
				t.Errorf("%s while %s: %d %q, want %d", path, test.phase, got.code, got.body, want)
			}
		}
	}
}

func TestProblemsAreListedAsTextAndFailNoProbe(t *testing.T) {
	_, addr := serve(t, Options{Status: func() Status {
		return Status{Phase: Serving, Problems: []string{"/<html> is offline", "two\nlines"}}
	}})
	got := request(t, http.MethodGet, addr, "/readyz")
	if got.code != http.StatusOK || got.body != "serving\n/<html> is offline\ntwo; lines\n" {
		t.Errorf("got %d %q", got.code, got.body)
	}
	if !strings.HasPrefix(got.header.Get("Content-Type"), "text/plain") || got.header.Get("X-Content-Type-Options") != "nosniff" {
		t.Errorf("a browser could take it for a page: %v", got.header)
	}
}

type brokenCollector struct{}

func (brokenCollector) Describe(chan<- *prometheus.Desc) {}

func (brokenCollector) Collect(metrics chan<- prometheus.Metric) {
	metrics <- prometheus.NewInvalidMetric(prometheus.NewDesc("cordwood_broken", "", nil, nil), io.ErrUnexpectedEOF)
}

func TestOneBrokenMetricHidesNoOthers(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(brokenCollector{},
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "cordwood_answer"}, func() float64 { return 42 }))
	_, addr := serve(t, Options{Metrics: registry})
	got := request(t, http.MethodGet, addr, "/metrics")
	for _, want := range []string{"\ncordwood_answer 42\n", "\ngo_goroutines "} {
		if got.code != http.StatusOK || !strings.Contains(got.body, want) {
			t.Errorf("status %d, and no %q in\n%s", got.code, want, got.body)
		}
	}
}

var recovering = Options{
	Status: func() Status { return Status{Phase: Recovering} }, Metrics: prometheus.NewRegistry(), Access: Access{Source: func() *Source { return nil }},
}

func TestOtherRequests(t *testing.T) {
	_, addr := serve(t, recovering)
	if got := request(t, http.MethodGet, addr, "/"); got.code != http.StatusServiceUnavailable || got.body != "The broker is recovering.\n" {
		t.Errorf("a route that needs the metadata gave %d during recovery", got.code)
	}
	if got := request(t, http.MethodGet, addr, "/debug/pprof/"); got.code != http.StatusNotFound {
		t.Errorf("an unknown path gave %d", got.code)
	}
	if got := request(t, http.MethodPost, addr, "/healthz"); got.code != http.StatusMethodNotAllowed {
		t.Errorf("a POST gave %d", got.code)
	}
}

func TestCloseDropsOpenConnections(t *testing.T) {
	server, addr := serve(t, Options{})
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	if err := server.Close(); err != nil {
		t.Fatal(err)
	}
	if n, err := conn.Read(make([]byte, 1)); err == nil {
		t.Errorf("read %d bytes after Close", n)
	}
}

func TestIdleConnectionsMakeWayForAProbe(t *testing.T) {
	_, addr := serve(t, Options{Status: func() Status { return Status{Phase: Serving} }})
	var idle []net.Conn
	for range maxConnections {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		idle = append(idle, conn)
	}
	if got := request(t, http.MethodGet, addr, "/readyz"); got.code != http.StatusOK {
		t.Errorf("got %+v", got)
	}
	_ = idle[0].SetReadDeadline(time.Now().Add(readTimeout / 2)) // The read shows a failure.
	if _, err := idle[0].Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the oldest connection gave %v", err)
	}
}

func TestScrapersMayUseAnyNameBeyondLoopback(t *testing.T) {
	anyName := recovering
	anyName.Hosts = []string{"*"}
	answer := func(options Options, path string) string {
		recorder := httptest.NewRecorder()
		mux := newMux(options, func(http.ResponseWriter, *http.Request) {}, false)
		mux.ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "http://broker-1.example:9644"+path, nil))
		return fmt.Sprint(recorder.Code, " ", recorder.Body)
	}
	if got := answer(recovering, "/metrics") + answer(recovering, "/healthz"); got != "200 200 recovering\n" {
		t.Errorf("a scrape and a probe gave %q", got)
	}
	if got := answer(recovering, "/"); !strings.HasPrefix(got, "403") || !strings.Contains(got, "http.allowed.hosts") {
		t.Errorf("the console gave %q", got)
	}
	if got := answer(anyName, "/"); !strings.HasPrefix(got, "503") {
		t.Errorf("with * the console gave %q", got)
	}
}

func TestAssetsAreShortAndParseNoMarkup(t *testing.T) {
	forbidden := regexp.MustCompile(`innerHTML|outerHTML|insertAdjacentHTML|document\.write|eval\(|https?://[^w]`)
	err := fs.WalkDir(assets, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		contents, err := assets.ReadFile(name)
		if found := forbidden.Find(contents); found != nil || contentTypes[path.Ext(name)] == "" || bytes.Count(contents, []byte("\n")) > 250 {
			t.Errorf("%s is too long, has no content type, or uses %q", name, found)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
