package logmanager_test

import (
	"context"
	"fmt"
	"os"

	"github.com/cordwood/cordwood/log"
	"github.com/cordwood/cordwood/logmanager"
)

func Example() {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	m, err := logmanager.Open(logmanager.Options{Dirs: []string{dir}})
	check(err)
	defer func() { check(m.Close()) }()
	check(m.Load(ctx, func(logmanager.Partition, [16]byte) (logmanager.Fate, log.Config, error) {
		return logmanager.Keep, log.DefaultConfig(), nil
	}))

	orders := logmanager.Partition{Topic: "orders", Index: 0}
	check(m.Create(logmanager.Spec{Partition: orders, TopicID: [16]byte{1}}))
	l, err := m.Log(orders)
	check(err)
	_, err = l.AppendRecords(ctx, log.Record{Value: []byte("placed")})
	check(err)
	fmt.Println(l.Name(), "is durable up to offset", l.Offsets().Durable)
	// Output: orders-0 is durable up to offset 1
}
