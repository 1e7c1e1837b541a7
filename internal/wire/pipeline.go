package wire

import (
	"errors"
	"fmt"
	"slices"
	"sync"
)

// A connection stops reading while this many requests, or requests of this size together, are
// unanswered.
const (
	maxUnansweredRequests = 128
	maxUnansweredBytes    = 32 << 20
)

// pipeline writes a connection's replies in order. Its methods are called by the reader goroutine,
// apart from those that say otherwise.
//
// One goroutine at a time has the turn to write: the reader while delegated is false, the writer
// goroutine while it is true. The writer is started by the first reply that has to wait.
type pipeline struct {
	server *Server
	// abort makes the reader give up.
	abort func()

	mu         sync.Mutex
	work, room sync.Cond // wake the writer and the reader
	queue      []*Reply  // a reply leaves once it has been written
	queueBytes int       // the size of the requests that queue answers
	delegated  bool
	closed     bool
	writer     sync.WaitGroup
	hasWriter  bool

	// These belong to whoever has the turn.
	err    error // once it is set, replies are finished but not written
	output output
}

func newPipeline(server *Server, link *link, account *account, abort func()) *pipeline {
	p := &pipeline{server: server, abort: abort, output: output{link: link, account: account, server: server}}
	p.work.L, p.room.L = &p.mu, &p.mu
	return p
}

// add queues a reply, and waits if that fills the queue. Nothing is sure to be written before flush.
func (p *pipeline) add(reply *Reply) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue = append(p.queue, reply)
	p.queueBytes += reply.requestBytes
	for len(p.queue) >= maxUnansweredRequests || p.queueBytes >= maxUnansweredBytes {
		if p.delegated {
			p.room.Wait()
		} else {
			p.flushLocked()
		}
	}
}

// flush sees to it that the queued replies get written, without waiting for pending ones.
func (p *pipeline) flush() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flushLocked()
}

func (p *pipeline) flushLocked() {
	if p.delegated || len(p.queue) == 0 {
		return
	}
	if !slices.ContainsFunc(p.queue, func(r *Reply) bool { return !r.ready() }) {
		p.advanceLocked()
		return
	}
	p.delegated = true
	if !p.hasWriter {
		p.hasWriter = true
		p.writer.Go(p.runWriter)
	}
	p.work.Signal()
}

// drain returns when every queued reply has been written, or with the reason why one was not.
func (p *pipeline) drain() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.delegated {
		p.room.Wait()
	}
	for len(p.queue) > 0 {
		p.advanceLocked()
	}
	return p.err
}

// close drains the pipeline and ends the writer.
func (p *pipeline) close() error {
	err := p.drain()
	p.mu.Lock()
	p.closed = true
	p.work.Signal()
	p.mu.Unlock()
	p.writer.Wait()
	return err
}

func (p *pipeline) runWriter() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.closed {
		if !p.delegated {
			p.work.Wait()
			continue
		}
		p.advanceLocked()
		p.delegated = len(p.queue) > 0
		p.room.Signal()
	}
}

// advanceLocked waits for the first reply, and writes it together with the ready ones behind it.
// The caller has the turn. mu is released meanwhile; the reader only ever appends to the queue.
func (p *pipeline) advanceLocked() {
	queued := p.queue
	p.mu.Unlock()
	count, requestBytes := 0, 0
	for count < len(queued) && (count == 0 || queued[count].ready()) {
		requestBytes += queued[count].requestBytes
		count++
	}
	p.send(queued[:count])
	p.mu.Lock()
	p.queue = slices.Delete(p.queue, 0, count)
	p.queueBytes -= requestBytes
}

// send finishes, writes and releases replies. The caller has the turn.
func (p *pipeline) send(replies []*Reply) {
	writable := 0
	var err error
	for _, reply := range replies {
		if reply.Pending != nil {
			if finishErr := reply.Pending.Finish(p.server.patience, reply); err == nil && finishErr != nil {
				err = fmt.Errorf("%w: %w", errRefused, finishErr)
			}
		}
		if err == nil {
			writable++
		}
	}
	if p.err == nil {
		if p.err = errors.Join(err, p.output.write(replies[:writable])); p.err != nil {
			p.abort()
		}
	}
	for _, reply := range replies {
		reply.release()
	}
}
