package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/peer"
)

// message is a request or an answer on its way.
type message struct {
	from, to *machine
	key      int16
	isAnswer bool
}

// isReplication tells the brokers' traffic from the quorum's.
func (m message) isReplication() bool { return isForBroker(m.key) }

func isForBroker(key int16) bool { return key != extension.Greet.Key && key != extension.Deliver.Key }

// weather is what happens to the messages that no rule stops. The shares are in percent.
type weather struct {
	lost, repeated, late int
	// A late message takes up to maxDelay, so others overtake it.
	maxDelay time.Duration
}

type network struct {
	dice *dice

	mu      sync.Mutex
	weather weather
	// A message that matches any of the rules vanishes.
	rules []func(message) bool
}

func (n *network) block(rule func(message) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.rules = append(n.rules, rule)
}

func (n *network) setWeather(w weather) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.weather = w
}

func (n *network) heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.weather, n.rules = weather{}, nil
}

func (n *network) conditions(m message) (_ weather, blocked bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.weather, slices.ContainsFunc(n.rules, func(rule func(message) bool) bool { return rule(m) })
}

// carry takes as long as a message does, and reports whether it arrives. One that is lost by chance may break
// its connection, which the caller then hears of.
func (n *network) carry(m message) (arrives, breaks bool) {
	w, blocked := n.conditions(m)
	delay := n.dice.duration(2 * time.Millisecond)
	if n.dice.percent(w.late) {
		delay = n.dice.duration(w.maxDelay)
	}
	time.Sleep(delay)
	lost := n.dice.percent(w.lost)
	return !blocked && !lost, lost && !n.dice.oneIn(4)
}

type answer struct {
	body []byte
	err  error
}

// Exchange implements peer.Network.
func (p *process) Exchange(ctx context.Context, address string, request peer.Request, _ []byte) ([]byte, error) {
	w := p.world
	to := w.machineAt(address)
	if to == nil || p.isDead() {
		return nil, syscall.EHOSTUNREACH
	}
	request.Body = slices.Clone(request.Body)
	m, answers := message{from: p.machine, to: to, key: request.Key}, make(chan answer, 2)
	w.running.Go(func() { w.network.deliver(m, request, answers) })
	if weather, _ := w.network.conditions(m); w.network.dice.percent(weather.repeated) {
		w.running.Go(func() { w.network.deliver(m, request, answers) })
	}
	select {
	case a := <-answers:
		return a.body, a.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (n *network) deliver(m message, request peer.Request, answers chan<- answer) {
	arrives, breaks := n.carry(m)
	if arrives {
		a := answer{err: syscall.ECONNREFUSED}
		if p := m.to.process.Load(); p != nil && !p.isDead() {
			if a.body, a.err = p.serve(request); p.isDead() {
				a = answer{err: syscall.ECONNRESET}
			}
		}
		if m.to.isOff.Load() {
			return
		}
		if arrives, breaks = n.carry(message{from: m.to, to: m.from, key: m.key, isAnswer: true}); arrives {
			answers <- a
		}
	}
	if breaks {
		answers <- answer{err: syscall.ECONNRESET}
	}
}

// serve stands in for the listeners. As there, a request waits for the part that answers it to start.
func (p *process) serve(request peer.Request) ([]byte, error) {
	started := p.joined
	if isForBroker(request.Key) {
		started = p.serving
	}
	select {
	case <-started:
	case <-p.ctx.Done():
		return nil, syscall.ECONNRESET
	}
	switch request.Key {
	case extension.Greet.Key:
		return handle(p.ctx, extension.Greet, request.Body, p.quorum.Greet)
	case extension.Deliver.Key:
		return handle(p.ctx, extension.Deliver, request.Body, p.quorum.Deliver)
	case extension.Restore.Key:
		return handle(p.ctx, extension.Restore, request.Body, atOnce(p.replicas.Offer))
	case extension.Cleaned.Key:
		return handle(p.ctx, extension.Cleaned, request.Body, atOnce(p.replicas.Cleaned))
	case extension.Replicate.Key:
		decoded, err := extension.Replicate.ReadRequest(request.Body)
		if err != nil {
			return nil, err
		}
		body, err := p.replicas.Replicate(p.ctx, decoded, func(int) []byte { return extension.AppendRefusal(nil, 0, "") })
		if err != nil {
			return refusal(err), nil
		}
		return body, nil
	}
	return nil, fmt.Errorf("the simulation does not serve request %d", request.Key)
}

func handle[In, Out any](ctx context.Context, operation extension.Operation[In, Out], body []byte, serve func(context.Context, In) (Out, error)) ([]byte, error) {
	request, err := operation.ReadRequest(body)
	if err != nil {
		return nil, err
	}
	response, err := serve(ctx, request)
	if err != nil {
		return refusal(err), nil
	}
	return operation.AppendResponse(nil, response)
}

func atOnce[In, Out any](serve func(In) (Out, error)) func(context.Context, In) (Out, error) {
	return func(_ context.Context, request In) (Out, error) { return serve(request) }
}

func refusal(err error) []byte {
	coded, isCoded := errors.AsType[*kerr.Error](err)
	if !isCoded {
		coded = kerr.UnknownServerError
	}
	return extension.AppendRefusal(nil, coded.Code, err.Error())
}
