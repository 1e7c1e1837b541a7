package checkpoint_test

import (
	"fmt"

	"github.com/cordwood/cordwood/checkpoint"
)

func Example() {
	// The contents of a log directory's recovery-point-offset-checkpoint.
	offsets, err := checkpoint.ParseOffsets([]byte("0\n1\norders 3 1500\n"))
	if err != nil {
		fmt.Println(err)
		return
	}
	offsets[checkpoint.Partition{Topic: "audit", Index: 0}] = 42
	fmt.Printf("%s", checkpoint.EncodeOffsets(offsets))

	_, err = checkpoint.ParseOffsets([]byte("0\n1\norders 3 15"))
	fmt.Println(err)
	// Output:
	// 0
	// 2
	// audit 0 42
	// orders 3 1500
	// malformed checkpoint file: line 3: the line has no newline at its end, so the file may be cut short
}
