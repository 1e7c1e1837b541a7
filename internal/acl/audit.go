package acl

import (
	"cmp"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const (
	// auditPeriod is how long the repeats of a refusal are counted before they are written as one line.
	auditPeriod = 10 * time.Second
	// maxListedPerCaller keeps one caller's flood from hiding the refusals of others. Beyond it, a period's
	// refusals are counted by caller; beyond maxListed, they are only counted.
	maxListedPerCaller = 100
	maxListed          = 1000
	// maxAuditedBytes bounds a principal and a resource's name in a line.
	maxAuditedBytes = 512
)

// refusal is the subject of a line. One that stands for many has no request, and perhaps no caller.
type refusal struct {
	caller  Caller
	request string
	action  Action
}

// audit writes each refusal at once if it is the first of its kind in a period, and otherwise as part of a count
// at the period's end. The counts of all lines add up to the number of refusals.
type audit struct {
	logger   *slog.Logger
	file     *auditFile
	refusals *prometheus.CounterVec

	mu sync.Mutex
	// unwritten has this period's refusals. They are counted through pointers, since assigning to an entry
	// would replace its key with strings that belong to a request.
	unwritten map[refusal]*int64
	listed    map[Caller]*int64
	// timer ends the period. It is nil between periods.
	timer *time.Timer
}

func openAudit(path string, logger *slog.Logger, registerer prometheus.Registerer) (a *audit, err error) {
	logger = cmp.Or(logger, slog.New(slog.DiscardHandler))
	a = &audit{logger: logger.With("log", "audit"), unwritten: map[refusal]*int64{}, listed: map[Caller]*int64{}}
	if path != "" {
		if a.file, err = openAuditFile(path, maxAuditFileBytes); err != nil {
			return nil, err
		}
		a.logger = slog.New(withFallback{slog.NewJSONHandler(a.file, nil), a.logger.Handler()})
	}
	a.refusals = promauto.With(registerer).NewCounterVec(prometheus.CounterOpts{
		Name: "cordwood_acl_refusals_total", Help: "Operations that ACLs have refused. One request may be refused several.",
	}, []string{"request", "operation", "resource_type"})
	return a, nil
}

func (a *audit) record(r refusal) {
	a.refusals.WithLabelValues(r.request, r.action.Operation.String(), r.action.Type.String()).Inc()
	r.caller.Principal, r.action.Name = clipped(r.caller.Principal), clipped(r.action.Name)

	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer == nil {
		a.timer = time.AfterFunc(auditPeriod, a.endPeriod)
	}
	if count := a.unwritten[r]; count != nil {
		*count++
		return
	}
	switch listed := a.listed[r.caller]; {
	case len(a.unwritten) >= maxListed && a.unwritten[refusal{caller: r.caller}] == nil:
		*counterOf(a.unwritten, refusal{})++
	case len(a.unwritten) >= maxListed || listed != nil && *listed >= maxListedPerCaller:
		*counterOf(a.unwritten, refusal{caller: r.caller.cloned()})++
	default:
		r.caller, r.action.Name = r.caller.cloned(), strings.Clone(r.action.Name)
		a.unwritten[r] = new(int64)
		*counterOf(a.listed, r.caller)++
		a.write(r, 1)
	}
}

func (c Caller) cloned() Caller { return Caller{strings.Clone(c.Principal), c.Addr} }

func clipped(text string) string { return text[:min(len(text), maxAuditedBytes)] }

func counterOf[Key comparable](counts map[Key]*int64, key Key) *int64 {
	if counts[key] == nil {
		counts[key] = new(int64)
	}
	return counts[key]
}

func (a *audit) endPeriod() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer == nil {
		return
	}
	a.timer.Stop()
	a.timer = nil
	for r, count := range a.unwritten {
		if *count > 0 {
			a.write(r, *count)
		}
	}
	clear(a.unwritten)
	clear(a.listed)
}

func (a *audit) write(r refusal, count int64) {
	switch host := r.caller.Addr.Unmap().String(); {
	case r == refusal{}:
		a.logger.Warn("refused more than can be listed", "count", count)
	case r.request == "":
		a.logger.Warn("refused more than can be listed", "principal", r.caller.Principal, "host", host, "count", count)
	default:
		a.logger.Warn("refused", "principal", r.caller.Principal, "host", host, "request", r.request,
			"operation", r.action.Operation.String(), "resource_type", r.action.Type.String(), "resource", r.action.Name, "count", count)
	}
}

func (a *audit) close() error {
	a.endPeriod()
	if a.file == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.file.Close()
}
