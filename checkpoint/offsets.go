package checkpoint

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// Partition names one partition of a topic.
type Partition struct {
	Topic string
	Index int32
}

// String returns the name of the partition's directory, such as "orders-3".
func (p Partition) String() string { return p.Topic + "-" + strconv.Itoa(int(p.Index)) }

// EncodeOffsets returns the contents of RecoveryPointFile, LogStartFile, HighWatermarkFile or
// CleanerFile. Topic names must be legal ones, which hold no white space.
func EncodeOffsets(offsets map[Partition]int64) []byte {
	partitions := slices.SortedFunc(maps.Keys(offsets), func(a, b Partition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
	})
	data := appendTableHeader(nil, len(partitions))
	for _, p := range partitions {
		data = fmt.Appendf(data, "%s %d %d\n", p.Topic, p.Index, offsets[p])
	}
	return data
}

// ParseOffsets is the reverse of EncodeOffsets. An empty file has no entries.
func ParseOffsets(data []byte) (map[Partition]int64, error) {
	offsets := make(map[Partition]int64)
	err := parseTable(data, 3, func(fields []string) error {
		index, err := parseNumber[int32]("partition", fields[1], 0)
		if err != nil {
			return err
		}
		p := Partition{Topic: fields[0], Index: index}
		if _, listed := offsets[p]; listed {
			return fmt.Errorf("%.300q is listed twice", p)
		}
		offsets[p], err = parseNumber[int64]("offset", fields[2], -1)
		return err
	})
	if err != nil {
		return nil, err
	}
	return offsets, nil
}
