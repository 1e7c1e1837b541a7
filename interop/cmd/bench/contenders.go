//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/kafka"
)

const removalTimeout = 3 * time.Minute

// contender is a broker with a choice of what to sync. Each is a column of the table.
type contender int

const (
	cordwoodDefault contender = iota
	kafkaDefault
	cordwoodPageCache
	kafkaFlush
	contenders
)

var (
	defaults = []contender{cordwoodDefault, kafkaDefault}
	everyone = []contender{cordwoodDefault, kafkaDefault, cordwoodPageCache, kafkaFlush}

	topicSettings = [contenders]map[string]string{
		cordwoodPageCache: {"durability": "page-cache"},
		kafkaFlush:        {"flush.messages": "1"},
	}
)

func (c contender) String() string {
	return [...]string{"Cordwood", "Kafka", "Cordwood page-cache", "Kafka flush.messages=1"}[c]
}

// MarshalText names the contender in the JSON file.
func (c contender) MarshalText() ([]byte, error) { return []byte(c.String()), nil } //nolint:unparam // For encoding/json.

// UnmarshalText undoes MarshalText.
func (c *contender) UnmarshalText(name []byte) error {
	i := slices.IndexFunc(everyone, func(c contender) bool { return c.String() == string(name) })
	if i < 0 {
		return fmt.Errorf("there is no contender %q", name)
	}
	*c = everyone[i]
	return nil
}

// product returns the contender with the same broker and default settings.
func (c contender) product() contender {
	if c == cordwoodDefault || c == cordwoodPageCache {
		return cordwoodDefault
	}
	return kafkaDefault
}

// inTurn runs every round for each contender, and lets another go first each time.
func (b *bench) inTurn(among []contender, measure func(c contender, round int) error) error {
	if b.alone {
		among = slices.DeleteFunc(slices.Clone(among), func(c contender) bool { return c.product() == kafkaDefault })
	}
	for round := range b.rounds {
		for i := range among {
			c := among[(round+i)%len(among)]
			if err := measure(c, round); err != nil {
				return fmt.Errorf("%v: %w", c, err)
			}
		}
	}
	return nil
}

// withBroker lends a broker that has never been started, and removes all trace of it afterwards.
func (b *bench) withBroker(c contender, settings []string, use func(*server.Server) error) (err error) {
	home, err := os.MkdirTemp(b.work, "broker-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(home)) }()
	var broker *server.Server
	if dir := filepath.Join(home, "data"); c.product() == cordwoodDefault {
		settings = slices.Concat([]string{"log.undelete.window.ms=0"}, settings, b.settings) // No round's topic stays.
		broker, err = server.Cordwood(b.binary, dir, filepath.Join(home, "broker.log"), settings...)
	} else {
		broker, err = b.apache.Broker(kafka.Options{Dir: dir, WorkDir: home, Settings: settings})
	}
	if err != nil {
		return err
	}
	defer broker.Kill()
	return use(broker)
}

// withCordwood lends a new Cordwood that is running.
func (b *bench) withCordwood(use func(*server.Server) error) error {
	return b.withBroker(cordwoodDefault, promptRemoval, func(broker *server.Server) error {
		if err := broker.Start(); err != nil {
			return err
		}
		return use(broker)
	})
}

// topic is where one round takes place.
type topic struct {
	broker     *server.Server
	name       string
	partitions int32
}

func (b *bench) newTopic(broker *server.Server, c contender, partitions int32) (topic, error) {
	return b.newTopicWith(broker, partitions, topicSettings[c])
}

func (b *bench) newTopicWith(broker *server.Server, partitions int32, settings map[string]string) (topic, error) {
	b.topics++
	t := topic{broker, fmt.Sprintf("round%04d", b.topics), partitions}
	return t, broker.CreateTopic(t.name, partitions, settings)
}

// remove deletes the topic and waits until its files are gone.
func (t topic) remove() error {
	if err := t.broker.Await(func(conn *client.Conn) error { return conn.DeleteTopic(t.name) }); err != nil {
		return err
	}
	return t.awaitRemoval()
}

func (t topic) awaitRemoval() error {
	// A listing can miss a directory that is being renamed, so two in a row must be empty.
	for began, empty := time.Now(), 0; empty < 2; time.Sleep(50 * time.Millisecond) {
		left, err := filepath.Glob(filepath.Join(t.broker.Dir, t.name+"-*"))
		if err != nil {
			return err
		}
		if empty++; len(left) > 0 {
			empty = 0
		}
		if time.Since(began) > removalTimeout {
			return fmt.Errorf("%d directories of a deleted topic are still there after %v", len(left), removalTimeout)
		}
	}
	return nil
}
