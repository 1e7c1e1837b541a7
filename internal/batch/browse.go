package batch

import "iter"

// VisitInLane shows visit the records of the whole batch until it returns false. Unlike Records it decompresses in the
// lanes that clients' batches share, and so within their memory. It may fail with ErrBusy.
func (b Batch) VisitInLane(visit func(Record) bool) error {
	if b.Codec() == None {
		return b.visitRecords(nil, visit)
	}
	visited := 0
	_, err := sharedLanes().run(b.Size(), func(s *stream) (Batch, error) {
		repeats := visited // The slow lane starts over.
		return nil, b.visitRecords(s, func(r Record) bool {
			if repeats > 0 {
				repeats--
				return true
			}
			visited++
			return visit(r)
		})
	})
	return err
}

// Headers yields the key and the value of each header. Unlike HeaderList it takes no memory, however many there are.
func (r Record) Headers() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		count, at := varint(r.headers, 0, varintBits)
		for range count {
			var key, value []byte
			key, at = nullableBytes(r.headers, at)
			if value, at = nullableBytes(r.headers, at); !yield(key, value) {
				return
			}
		}
	}
}
