package log_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cordwood/cordwood/log"
)

func Example() {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	l, err := log.Open(filepath.Join(dir, "orders-0"), log.Options{})
	check(err)
	// The records are on the device when this returns.
	_, err = l.AppendRecords(context.Background(),
		log.Record{Key: []byte("order-1"), Value: []byte("placed")},
		log.Record{Key: []byte("order-1"), Value: []byte("shipped")})
	check(err)
	for record, err := range l.Records(0) {
		check(err)
		fmt.Printf("%d %s %s\n", record.Offset, record.Key, record.Value)
	}
	check(l.Close())
	// Output:
	// 0 order-1 placed
	// 1 order-1 shipped
}
