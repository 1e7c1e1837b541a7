// Package api answers Kafka's requests. Each has a file of its own, headed by its versions and by
// any difference from Kafka; table.go lists them all.
//
// Produce and Fetch are decoded and encoded by hand, in place and without allocating. The rest go
// through kmsg. Nothing here keeps state about partitions: that is package replica's job.
package api

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/cordwood/cordwood/internal/acl"
	"github.com/cordwood/cordwood/internal/auth"
	"github.com/cordwood/cordwood/internal/browse"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/examine"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/group"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/quorum"
	"github.com/cordwood/cordwood/internal/replica"
	"github.com/cordwood/cordwood/internal/retention"
	"github.com/cordwood/cordwood/internal/txn"
	"github.com/cordwood/cordwood/internal/wire"
)

// Options configures a Handler. Logger and Metrics may be nil.
type Options struct {
	Replicas     *replica.Manager
	Groups       *group.Coordinator
	Transactions *txn.Coordinator
	Retention    *retention.Manager
	Examiner     *examine.Examiner
	// Auth is nil if every client is anonymous.
	Auth *auth.Manager
	// Authorizer is nil if every client may do everything.
	Authorizer *acl.Authorizer
	// Settings.Listeners says what clients are told to connect to, by wire.Listener.Name.
	Settings *config.Broker
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// Handler is the wire.Handler of a broker. It starts no goroutines and needs no closing.
type Handler struct {
	// image is the metadata that sign-ins and rights go by.
	image func() *metadata.Image
	// A controller listener has quorum, and any other has the six that follow.
	quorum       *quorum.Node
	replicas     *replica.Manager
	groups       *group.Coordinator
	transactions *txn.Coordinator
	retention    *retention.Manager
	browser      *browse.Browser
	cutter       *replica.Cutter
	examiner     *examine.Examiner
	auth         *auth.Manager
	authorizer   *acl.Authorizer
	settings     *config.Broker
	logger       *slog.Logger
	metrics      metrics
	sessions     *sessionCache
	throttling   throttling
	// routes and ownRoutes are indexed by key, the second from extension.FirstKey. They hold nil for a
	// request that is not served.
	routes, ownRoutes []*route
	// warnings keeps a failed disk from being logged once for every request.
	warnings *rate.Limiter
}

// route is a row of the table, with what is worked out from it once.
type route struct {
	row
	name          string
	firstFlexible int16
	duration      prometheus.Observer
	receivedBytes prometheus.Counter
}

// New returns a handler for wire.Serve.
func New(options Options) *Handler {
	h := newHandler(options, table(), ownTable())
	h.image, h.cutter = options.Replicas.Image, replica.NewCutter(options.Replicas, options.Transactions.Still)
	options.Replicas.OnDeletion(h.metrics.forgetTopic)
	h.browser = browse.New(options.Replicas, options.Groups, options.Retention)
	return h
}

func newHandler(options Options, rows []row, own []route) *Handler {
	h := &Handler{
		replicas:     options.Replicas,
		groups:       options.Groups,
		transactions: options.Transactions,
		retention:    options.Retention,
		examiner:     options.Examiner,
		auth:         options.Auth,
		authorizer:   options.Authorizer,
		settings:     options.Settings,
		logger:       cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		metrics:      newMetrics(options.Metrics),
		throttling:   newThrottling(options.Settings.Quotas, options.Metrics),
		routes:       make([]*route, kmsg.MaxKey+1),
		ownRoutes:    make([]*route, extension.LastKey-extension.FirstKey+1),
		warnings:     rate.NewLimiter(rate.Every(10*time.Second), 5),
	}
	h.sessions = &sessionCache{slots: h.settings.FetchSessionSlots, gauge: h.metrics.fetchSessions, sessions: map[int32]*fetchSession{}, tenants: map[tenantKey]*tenant{}}
	for _, row := range rows {
		h.routes[row.key] = h.measured(route{row: row, name: row.name(), firstFlexible: row.firstFlexible()})
	}
	for _, r := range own {
		h.ownRoutes[r.key.Int16()-extension.FirstKey] = h.measured(r)
	}
	return h
}

func (h *Handler) measured(r route) *route {
	r.duration, r.receivedBytes = h.metrics.duration.WithLabelValues(r.name), h.metrics.receivedBytes.WithLabelValues(r.name)
	return &r
}

// lookUp returns nil for a request that is not served.
func (h *Handler) lookUp(key int16) *route {
	switch {
	case 0 <= key && int(key) < len(h.routes):
		return h.routes[key]
	case extension.FirstKey <= key && key <= extension.LastKey:
		return h.ownRoutes[key-extension.FirstKey]
	}
	return nil
}

// Route implements wire.Session.
func (s *session) Route(key, version int16) (wire.Route, error) {
	r := s.handler.lookUp(key)
	if r == nil {
		return wire.Route{}, fmt.Errorf("%s requests (key %d) are not supported", kmsg.NameForKey(key), key)
	}
	if err := s.admit(r); err != nil {
		return wire.Route{}, err
	}
	// A client sends ApiVersions before it knows our versions, and must be able to read the answer.
	negotiates := r.key == kmsg.ApiVersions
	if !r.serves(version) && !negotiates {
		return wire.Route{}, fmt.Errorf("%s version %d is not supported, only %d to %d", r.name, version, r.minVersion, r.maxVersion)
	}
	flexible := r.serves(version) && version >= r.firstFlexible
	return wire.Route{
		MaxBytes:            r.maxBytes,
		Overlaps:            r.key == kmsg.Produce,
		Parks:               r.key == kmsg.Fetch || r.key == kmsg.JoinGroup || r.key == kmsg.SyncGroup,
		Introduces:          r.key == kmsg.SASLHandshake || r.key == kmsg.SASLAuthenticate || key == extension.Introduce.Key,
		TaggedRequestHeader: flexible,
		TaggedReplyHeader:   flexible && !negotiates,
	}, nil
}

// Handle implements wire.Session.
func (s *session) Handle(ctx context.Context, request *wire.Request, reply *wire.Reply) error {
	if request.Key == wire.RawKey {
		return s.rawToken(ctx, request.Body, reply)
	}
	c := call{Handler: s.handler, session: s, route: s.handler.lookUp(request.Key), client: request.Client, version: request.Version, began: time.Now()}
	c.route.receivedBytes.Add(float64(len(request.Body)))
	if err := c.route.serve(c, ctx, request.Body, reply); err != nil {
		return fmt.Errorf("%s version %d: %w", c.route.name, c.version, err)
	}
	if reply.Pending == nil {
		c.done()
	}
	return nil
}

// call is one request being answered.
type call struct {
	*Handler
	session *session
	route   *route
	client  *wire.Client
	version int16
	began   time.Time
}

func (c call) flexible() bool { return c.version >= c.route.firstFlexible }

// done records that the answer is ready to be sent.
func (c call) done() { c.route.duration.Observe(time.Since(c.began).Seconds()) }
