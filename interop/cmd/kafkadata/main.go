// Kafkadata has Apache Kafka write the small partitions that package log is tested on.
//
//	go -C interop run ./cmd/kafkadata ../log/testdata/kafka
//
// It replaces two directories there: "stopped", as a clean stop left the partitions, and "killed", as
// SIGKILL left them after a second life. Beside each partition is a JSON file of what Kafka last said
// about it.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/kafka"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: kafkadata DIR")
		os.Exit(2)
	}
	if err := run(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "kafkadata:", err)
		os.Exit(1)
	}
}

func run(target string) (err error) {
	apache, err := kafka.Install()
	if err != nil {
		return err
	}
	work, err := os.MkdirTemp("", "kafkadata-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	broker, err := apache.Broker(kafka.Options{Dir: filepath.Join(work, "data"), WorkDir: work, Settings: []string{
		"log.cleaner.backoff.ms=100", "transaction.state.log.num.partitions=1",
		// A kill leaves the active indexes at this size, padded with zeros.
		"log.index.size.max.bytes=1024", "log.index.interval.bytes=256",
	}})
	if err != nil {
		return err
	}
	defer broker.Kill()
	stop := func() { _ = broker.Stop() } // The JVM's status tells of the signal.
	if err := live(broker, 0, stop, filepath.Join(target, "stopped")); err != nil {
		return err
	}
	return live(broker, 1, broker.Kill, filepath.Join(target, "killed"))
}

// live takes the broker through one life and saves what it leaves.
func live(broker *server.Server, life int, end func(), target string) error {
	if err := errors.Join(os.RemoveAll(target), os.MkdirAll(target, 0o755), broker.Start()); err != nil {
		return err
	}
	for _, topic := range topics {
		if err := topic.fill(broker, life); err != nil {
			return fmt.Errorf("write to %s: %w", topic.name, err)
		}
		if err := saveAccount(broker, topic.name, filepath.Join(target, topic.name+"-0.json")); err != nil {
			return fmt.Errorf("read %s: %w", topic.name, err)
		}
	}
	end()
	for _, topic := range topics {
		name := topic.name + "-0"
		if err := os.CopyFS(filepath.Join(target, name), os.DirFS(filepath.Join(broker.Dir, name))); err != nil {
			return err
		}
	}
	return nil
}
