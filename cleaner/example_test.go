package cleaner_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cordwood/cordwood/cleaner"
	"github.com/cordwood/cordwood/log"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	config := log.DefaultConfig()
	config.Compact, config.Delete = true, false
	prices, err := log.Open(filepath.Join(dir, "prices-0"), log.Options{Config: config})
	check(err)
	defer func() { check(prices.Close()) }()

	_, err = prices.AppendRecords(ctx,
		log.Record{Key: []byte("oak"), Value: []byte("310")},
		log.Record{Key: []byte("birch"), Value: []byte("240")},
		log.Record{Key: []byte("oak"), Value: []byte("325")},
	)
	check(err)
	check(prices.Roll()) // The active segment is never compacted.
	check(cleaner.New(cleaner.Options{}).Clean(ctx, prices))

	for record, err := range prices.Records(0) {
		check(err)
		fmt.Printf("%d %s %s\n", record.Offset, record.Key, record.Value)
	}
	// Output:
	// 1 birch 240
	// 2 oak 325
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
