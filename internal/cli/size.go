package cli

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// byteSize is the value of a flag that takes a number of bytes, such as 500000, 20MB or 1.5GiB.
type byteSize int64

func (*byteSize) Type() string { return "SIZE" }

func (s *byteSize) String() string { return strconv.FormatInt(int64(*s), 10) }

func (s *byteSize) Set(text string) error {
	bytes, err := humanize.ParseBytes(text)
	// The library would read the 1,5 of a decimal comma as 15.
	if err != nil || bytes == 0 || bytes > math.MaxInt64 || strings.Contains(text, ",") {
		return errors.New("a size is above zero, and looks like 500000, 20MB or 1.5GiB")
	}
	*s = byteSize(bytes)
	return nil
}
