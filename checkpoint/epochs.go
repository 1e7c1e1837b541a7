package checkpoint

import "fmt"

// Epoch is a leader epoch and the first offset written in it.
type Epoch struct {
	Epoch       int32
	StartOffset int64
}

// EncodeEpochs returns the contents of LeaderEpochFile. Both fields must rise from each epoch to
// the next.
func EncodeEpochs(epochs []Epoch) []byte {
	data := appendTableHeader(nil, len(epochs))
	for _, e := range epochs {
		data = fmt.Appendf(data, "%d %d\n", e.Epoch, e.StartOffset)
	}
	return data
}

// ParseEpochs is the reverse of EncodeEpochs, and refuses entries that do not rise. An empty file
// has no entries.
func ParseEpochs(data []byte) ([]Epoch, error) {
	var epochs []Epoch
	err := parseTable(data, 2, func(fields []string) (err error) {
		var e Epoch
		if e.Epoch, err = parseNumber[int32]("epoch", fields[0], 0); err != nil {
			return err
		}
		if e.StartOffset, err = parseNumber[int64]("offset", fields[1], 0); err != nil {
			return err
		}
		if n := len(epochs); n > 0 && (e.Epoch <= epochs[n-1].Epoch || e.StartOffset <= epochs[n-1].StartOffset) {
			return fmt.Errorf("epoch %d at offset %d does not follow the entry before it", e.Epoch, e.StartOffset)
		}
		epochs = append(epochs, e)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return epochs, nil
}
