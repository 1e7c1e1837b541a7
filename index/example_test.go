package index_test

import (
	"fmt"
	"log"
	"os"

	"github.com/cordwood/cordwood/index"
)

func Example() {
	file, err := os.CreateTemp("", "*.index")
	if err != nil {
		log.Panic(err)
	}
	defer func() { _, _ = file.Close(), os.Remove(file.Name()) }()

	const baseOffset = 500
	offsets, err := index.Open[index.OffsetEntry](file, 0, baseOffset)
	if err != nil {
		log.Panic(err)
	}
	for _, entry := range []index.OffsetEntry{{Offset: 540, Position: 4200}, {Offset: 585, Position: 8500}} {
		if err := offsets.Append(entry); err != nil {
			log.Panic(err)
		}
	}
	if err := offsets.Flush(); err != nil {
		log.Panic(err)
	}

	_, entry, err := offsets.Search(func(e index.OffsetEntry) bool { return e.Offset <= 560 })
	if err != nil {
		log.Panic(err)
	}
	fmt.Println("to find offset 560, scan from position", entry.Position)
	// Output: to find offset 560, scan from position 4200
}
