package batch

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func expectCode(t *testing.T, err error, want *kerr.Error) {
	t.Helper()
	if got, _ := errors.AsType[*kerr.Error](err); got != want || (want == nil) != (err == nil) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func TestValidateRefusesBadFraming(t *testing.T) {
	valid := func() Batch { return newSent(3).encode() }
	patched := func(at int, value ...byte) []byte {
		b := valid()
		copy(b[at:], value)
		return b
	}
	for name, test := range map[string]struct {
		data []byte
		want *kerr.Error
	}{
		"no bytes":              {nil, kerr.InvalidRecord},
		"only a prefix":         {valid()[:PrefixBytes], kerr.InvalidRecord},
		"cut short":             {valid()[:100], kerr.InvalidRecord},
		"two batches":           {append(valid(), valid()...), kerr.InvalidRecord},
		"magic 0":               {legacyEntry(0, 0, 0, 0, nil, []byte("v")), kerr.InvalidRecord},
		"magic 1":               {legacyEntry(1, 0, 0, nowMs, nil, []byte("v")), kerr.InvalidRecord},
		"magic 3":               {patched(magicAt, 3), kerr.CorruptMessage},
		"negative magic":        {patched(magicAt, 0xff), kerr.CorruptMessage},
		"length 13":             {patched(lengthAt, 0, 0, 0, 13), kerr.CorruptMessage},
		"negative length":       {patched(lengthAt, 0x80), kerr.CorruptMessage},
		"shorter than a header": {resealed(valid()[:HeaderBytes-1]), kerr.CorruptMessage},
		"a flipped bit":         {patched(100, valid()[100]^1), kerr.CorruptMessage},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Validate(test.data, lenientRules())
			expectCode(t, err, test.want)
		})
	}
}

func TestValidateAnswersWithKafkasCodes(t *testing.T) {
	setByte := func(at int, value byte) func([]byte) []byte {
		return func(data []byte) []byte { data[at] = value; return data }
	}
	for name, test := range map[string]struct {
		change func(*sent, *Rules)
		want   *kerr.Error
	}{
		"base offset not 0":           {func(s *sent, _ *Rules) { s.FirstOffset = 1 }, kerr.InvalidRecord},
		"at the size limit":           {func(s *sent, r *Rules) { r.MaxBatchBytes = int64(len(s.encode())) }, nil},
		"over the size limit":         {func(s *sent, r *Rules) { r.MaxBatchBytes = int64(len(s.encode())) - 1 }, kerr.MessageTooLarge},
		"base offset before size":     {func(s *sent, r *Rules) { s.FirstOffset, r.MaxBatchBytes = 1, 1 }, kerr.InvalidRecord},
		"size before count":           {func(s *sent, r *Rules) { s.NumRecords, r.MaxBatchBytes = 0, 1 }, kerr.MessageTooLarge},
		"no records":                  {func(s *sent, _ *Rules) { s.records, s.NumRecords, s.LastOffsetDelta = nil, 0, -1 }, kerr.InvalidRecord},
		"negative count":              {func(s *sent, _ *Rules) { s.NumRecords, s.LastOffsetDelta = -2, -3 }, kerr.InvalidRecord},
		"count differs from delta":    {func(s *sent, _ *Rules) { s.LastOffsetDelta++ }, kerr.InvalidRecord},
		"control batch":               {func(s *sent, _ *Rules) { s.Attributes |= controlBit }, kerr.InvalidRecord},
		"producer without a sequence": {func(s *sent, _ *Rules) { s.ProducerID = 0 }, kerr.InvalidRecord},
		"producer with a sequence":    {func(s *sent, _ *Rules) { s.ProducerID, s.FirstSequence = 0, 0 }, nil},
		"too few records":             {func(s *sent, _ *Rules) { s.records = s.records[:2] }, kerr.InvalidRecord},
		"too many records":            {func(s *sent, _ *Rules) { s.NumRecords, s.LastOffsetDelta = 2, 1 }, kerr.InvalidRecord},
		"the greatest count": {func(s *sent, _ *Rules) {
			s.NumRecords, s.LastOffsetDelta = math.MaxInt32, math.MaxInt32-1
		}, kerr.InvalidRecord},
		"last record cut short": {func(s *sent, _ *Rules) {
			s.beforeCompression = func(data []byte) []byte { return data[:len(data)-1] }
		}, kerr.InvalidRecord},
		"negative record length": {func(s *sent, _ *Rules) { s.beforeCompression = setByte(0, 1) }, kerr.InvalidRecord},
		"key length -2":          {func(s *sent, _ *Rules) { s.beforeCompression = setByte(5, 3) }, kerr.InvalidRecord},
		"key past its record":    {func(s *sent, _ *Rules) { s.beforeCompression = setByte(5, 0xfe) }, kerr.InvalidRecord},
		"negative header count": {func(s *sent, _ *Rules) {
			s.beforeCompression = func(data []byte) []byte { return setByte(len(data)-1, 1)(data) }
		}, kerr.InvalidRecord},
		"null header key": {func(s *sent, _ *Rules) {
			s.records[2].Headers = []kmsg.Header{{}}
			s.beforeCompression = func(data []byte) []byte { return setByte(len(data)-2, 1)(data) }
		}, kerr.InvalidRecord},
		"null key":                     {func(s *sent, _ *Rules) { s.records[1].Key = nil }, nil},
		"null key when compacting":     {func(s *sent, r *Rules) { s.records[1].Key, r.RequireKeys = nil, true }, kerr.InvalidRecord},
		"empty key when compacting":    {func(s *sent, r *Rules) { s.records[1].Key, r.RequireKeys = []byte{}, true }, nil},
		"timestamp at the past limit":  {func(_ *sent, r *Rules) { r.NowMs, r.BeforeMaxMs = nowMs+10, 10 }, nil},
		"timestamp too old":            {func(_ *sent, r *Rules) { r.NowMs, r.BeforeMaxMs = nowMs+11, 10 }, kerr.InvalidTimestamp},
		"timestamp at the ahead limit": {func(_ *sent, r *Rules) { r.AfterMaxMs = 2 }, nil},
		"timestamp too far ahead":      {func(_ *sent, r *Rules) { r.AfterMaxMs = 1 }, kerr.InvalidTimestamp},
		"no timestamp": {func(s *sent, r *Rules) {
			s.records[0].TimestampDelta64, r.BeforeMaxMs = -1-nowMs, 0
		}, nil},
		"limits do not bind LogAppendTime": {func(_ *sent, r *Rules) { r.LogAppendTime, r.AfterMaxMs = true, 0 }, nil},
		"a bad timestamp wins over a null key": {func(s *sent, r *Rules) {
			s.records[0].Key, r.RequireKeys, r.AfterMaxMs = nil, true, 1
		}, kerr.InvalidTimestamp},
		"claims LogAppendTime on such a topic": {func(s *sent, r *Rules) {
			s.Attributes, r.LogAppendTime = logAppendTimeBit, true
		}, kerr.InvalidTimestamp},
		"claims LogAppendTime without a time": {func(s *sent, _ *Rules) {
			s.Attributes, s.MaxTimestamp = logAppendTimeBit, -1
		}, kerr.InvalidTimestamp},
	} {
		for _, c := range compressions {
			t.Run(name+"/"+c.name, func(t *testing.T) {
				s, rules := newSent(3).with(c), lenientRules()
				test.change(s, &rules)
				data := s.encode()
				before := bytes.Clone(data)
				_, err := Validate(data, rules)
				expectCode(t, err, test.want)
				if err != nil && !bytes.Equal(data, before) {
					t.Error("a refused batch was changed")
				}
			})
		}
	}
}

func TestValidateNamesTheRecordsAtFault(t *testing.T) {
	s, rules := newSent(2*maxRecordErrors+10), lenientRules()
	rules.RequireKeys, rules.AfterMaxMs = true, int64(len(s.records)-2)
	var want []int32
	for i := 1; i < len(s.records)-1; i += 2 {
		s.records[i].Key, want = nil, append(want, int32(i))
	}
	_, err := Validate(s.encode(), rules)
	expectCode(t, err, kerr.InvalidTimestamp) // The last record's fault counts, though it is not listed.
	refusal, _ := errors.AsType[*RecordsError](err)
	var got []int32
	for _, r := range refusal.Records {
		got = append(got, r.Index)
	}
	if !slices.Equal(got, want[:maxRecordErrors]) {
		t.Errorf("%d records are listed, from %v on; want the first %d without keys", len(got), got[:3], maxRecordErrors)
	}
}

func TestValidateLimitsRecordsOnlyIfCompressed(t *testing.T) {
	for _, c := range compressions {
		t.Run(c.name, func(t *testing.T) {
			s, rules := newSent(1).with(c), lenientRules()
			rules.MaxRecordBytes = int64(len(s.records[0].AppendTo(nil)) - 1)
			_, err := Validate(s.encode(), rules)
			expectCode(t, err, nil)
			rules.MaxRecordBytes--
			if _, err = Validate(s.encode(), rules); c.codec == None {
				expectCode(t, err, nil)
			} else {
				expectCode(t, err, kerr.InvalidRecord)
			}
		})
	}
}

func TestValidateStoresWhatWasSent(t *testing.T) {
	for _, c := range compressions {
		data := newSent(50).with(c).encode()
		before := bytes.Clone(data)
		stored, err := Validate(data, lenientRules())
		if err != nil || &stored[0] != &data[0] || !bytes.Equal(stored, before) {
			t.Errorf("%s: the batch was copied or changed (error %v)", c.name, err)
		}
	}
}

func TestValidateCorrectsTheHeaderInPlace(t *testing.T) {
	s := newSent(3).with(lz4Frame)
	s.records[1].TimestampDelta64 = 500
	s.Attributes, s.MaxTimestamp = logAppendTimeBit|deleteHorizonBit, 7
	data := s.encode()
	stored := must(Validate(data, lenientRules()))
	_, hasHorizon := stored.DeleteHorizon()
	if &stored[0] != &data[0] || stored.MaxTimestamp() != nowMs+500 || stored.LogAppendTime() || hasHorizon {
		t.Errorf("got max timestamp %d and attributes %#x", stored.MaxTimestamp(), stored.attributes())
	}
	expectRecords(t, stored, s.decoded())
}

func TestValidateStampsLogAppendTime(t *testing.T) {
	for _, recompress := range []bool{false, true} {
		s, rules := newSent(3), lenientRules()
		rules.LogAppendTime, rules.NowMs, rules.Recompress, rules.Codec = true, 42, recompress, Gzip
		stored := must(Validate(s.encode(), rules))
		want := s.decoded()
		for i := range want {
			want[i].Timestamp = 42
		}
		expectRecords(t, stored, want)
		if !stored.LogAppendTime() || stored.MaxTimestamp() != 42 {
			t.Errorf("got max timestamp %d and attributes %#x", stored.MaxTimestamp(), stored.attributes())
		}
	}
}

func TestValidateRecompresses(t *testing.T) {
	for _, from := range compressions {
		for _, to := range allCodecs {
			t.Run(from.name+" to "+to.String(), func(t *testing.T) {
				s, rules := newSent(1000).with(from), lenientRules()
				s.ProducerID, s.ProducerEpoch, s.FirstSequence, s.Attributes = 7, 3, 11, transactionalBit
				s.records[5].Headers = []kmsg.Header{{Key: "trace", Value: []byte("1")}, {Key: "null"}}
				rules.Recompress, rules.Codec = true, to
				stored := must(Validate(s.encode(), rules))
				expectRecords(t, stored, s.decoded())
				want := Fields{LeaderEpoch: -1, ProducerID: 7, ProducerEpoch: 3, BaseSequence: 11, Transactional: true, Codec: to}
				if stored.fields() != want || stored.MaxTimestamp() != s.MaxTimestamp {
					t.Errorf("got %+v, want %+v", stored.fields(), want)
				}
			})
		}
	}
}

func TestValidateChecksTheSizeAgainAfterRecompression(t *testing.T) {
	data, rules := newSent(2000).with(zstdFrame).encode(), lenientRules()
	rules.MaxBatchBytes, rules.Recompress, rules.Codec = int64(len(data)), true, None
	_, err := Validate(data, rules)
	expectCode(t, err, kerr.MessageTooLarge)
}

func TestValidateRenumbersRecords(t *testing.T) {
	for _, c := range compressions {
		s := newSent(3).with(c)
		want := s.decoded()
		s.records[0].OffsetDelta, s.records[1].OffsetDelta, s.records[2].OffsetDelta = 9, -4, 0
		expectRecords(t, must(Validate(s.encode(), lenientRules())), want)
	}
}
