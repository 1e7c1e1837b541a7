package batch

import "testing"

// benchmark runs f on a batch of 100-byte records, as full as a producer's default of 16 KiB allows.
func benchmark(b *testing.B, f func(*sent, Batch)) {
	const records = 140
	for _, c := range compressions {
		b.Run(c.name, func(b *testing.B) {
			s := newSent(records)
			b.SetBytes(int64(len(s.encode())))
			b.ReportAllocs()
			data := s.with(c).encode()
			for b.Loop() {
				f(s, data)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*records), "ns/record")
		})
	}
}

func BenchmarkValidate(b *testing.B) {
	benchmark(b, func(_ *sent, data Batch) { must(Validate(data, lenientRules())) })
}

func BenchmarkRecords(b *testing.B) {
	benchmark(b, func(_ *sent, data Batch) {
		for r, err := range data.Records() {
			must(r, err)
		}
	})
}

func BenchmarkBuild(b *testing.B) {
	benchmark(b, func(s *sent, data Batch) {
		builder := NewBuilder(data.fields())
		for i := range s.records {
			builder.Add(nowMs, s.records[i].Key, s.records[i].Value)
		}
		must(builder.Build())
	})
}
