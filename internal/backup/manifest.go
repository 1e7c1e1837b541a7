package backup

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"slices"
	"strconv"
	"time"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/vfs"
)

const (
	formatVersion = 1
	// headerFormat is a manifest's first line: the version, and the CRC-32C of all that follows the line.
	headerFormat     = "cordwood-backup %d %08x"
	maxManifestBytes = 1 << 30
	// maxNoteBytes bounds the objects that hold a line of text.
	maxNoteBytes = 1 << 10
	// maxProducerID leaves room for those that a restore passes over, below the ids of mirrored batches.
	maxProducerID = 1 << 61
)

var errNewerFormat = errors.New("a later release wrote it; use that release")

// manifest is one generation.
type manifest struct {
	Generation int64         `json:"generation"`
	Cut        extension.Cut `json:"cut"`
	// Chunks cover the segments of Cut exactly, in its order.
	Chunks []chunk `json:"chunks"`
}

// Generation sums up a complete backup.
type Generation struct {
	Number     int64     `json:"generation"`
	Taken      time.Time `json:"taken,omitzero"`
	ClusterID  string    `json:"cluster_id,omitempty"`
	Topics     int       `json:"topics"`
	Partitions int       `json:"partitions"`
	// Bytes is what a restore writes. Generations share most of them.
	Bytes int64 `json:"bytes"`
	// Problem says why the manifest cannot be used. Only Number is then known.
	Problem string `json:"problem,omitempty"`
}

func (m *manifest) summary() Generation {
	g := Generation{Number: m.Generation, Taken: m.Cut.Taken, ClusterID: m.Cut.ClusterID, Topics: len(m.Cut.Topics), Bytes: totalBytes(m.Chunks)}
	for _, topic := range m.Cut.Topics {
		g.Partitions += len(topic.Partitions)
	}
	return g
}

// bySegment returns each segment's part of chunks that are in a manifest's order.
func bySegment(chunks []chunk) map[segmentKey][]chunk {
	segments := map[segmentKey][]chunk{}
	for first, i := 0, 0; i < len(chunks); i++ {
		if i+1 == len(chunks) || chunks[i+1].segmentKey != chunks[i].segmentKey {
			segments[chunks[i].segmentKey], first = chunks[first:i+1:i+1], i+1
		}
	}
	return segments
}

func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

func (m *manifest) encode() ([]byte, error) {
	body, err := json.Marshal(m)
	if err == nil && len(body) > maxManifestBytes-maxNoteBytes {
		err = fmt.Errorf("the manifest would have %d bytes, and the limit is %d", len(body), maxManifestBytes)
	}
	return append(fmt.Appendf(nil, headerFormat+"\n", formatVersion, checksum(body)), body...), err
}

// parseManifest's errors wrap errDamaged or errNewerFormat.
func parseManifest(data []byte) (*manifest, error) {
	header, body, _ := bytes.Cut(data, []byte("\n"))
	var version int
	var sum uint32
	_, err := fmt.Sscanf(string(header[:min(len(header), maxNoteBytes)]), headerFormat, &version, &sum)
	m := &manifest{}
	switch {
	case err == nil && version > formatVersion:
		return nil, errNewerFormat
	case err != nil || version != formatVersion || sum != checksum(body):
		return nil, fmt.Errorf("%w: the checksum does not match", errDamaged)
	}
	if err = json.Unmarshal(body, m); err == nil {
		err = m.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	}
	return m, nil
}

// validate sees to it that names are safe as paths, and that the chunks leave nothing out.
func (m *manifest) validate() error {
	if m.Cut.NextProducerID < 0 || m.Cut.NextProducerID > maxProducerID {
		return fmt.Errorf("the next producer id is %d", m.Cut.NextProducerID)
	}
	rest := m.Chunks
	for _, topic := range m.Cut.Topics {
		for index, p := range topic.Partitions {
			name := checkpoint.Partition{Topic: topic.Name, Index: int32(index)}
			if !layout.IsLegal(name) || p.Start < 0 || p.End < p.Start {
				return fmt.Errorf("%.300q cannot be a partition from offset %d to %d", name.String(), p.Start, p.End)
			}
			if p.Joint != nil && (p.Joint.Offset < 0 || p.Joint.Position < 0) {
				return fmt.Errorf("%s has a joint at offset %d and byte %d", name, p.Joint.Offset, p.Joint.Position)
			}
			for _, s := range p.Segments {
				key, position := segmentKey{topic.ID, name.Index, s.Base}, int64(0)
				for ; len(rest) > 0 && rest[0].segmentKey == key && rest[0].position == position; rest = rest[1:] {
					position = rest[0].end()
				}
				if position != s.Bytes || position == 0 {
					return fmt.Errorf("segment %d of %s has chunks for %d of its %d bytes", s.Base, name, position, s.Bytes)
				}
			}
		}
	}
	if len(rest) > 0 {
		return fmt.Errorf("chunk %s belongs to no segment", rest[0])
	}
	return nil
}

func manifestName(generation int64) string { return fmt.Sprintf("%012d", generation) }

func manifestObject(generation int64) string { return manifestFolder + "/" + manifestName(generation) }

func parseManifestName(name string) (generation int64, ok bool) {
	generation, err := strconv.ParseInt(name, 10, 64)
	return generation, err == nil && generation > 0 && manifestName(generation) == name
}

// listManifests returns the generations' numbers, oldest first.
func listManifests(ctx context.Context, store Store) (generations []int64, _ error) {
	names, err := store.list(ctx, manifestFolder)
	for _, name := range names {
		if generation, ok := parseManifestName(name); ok {
			generations = append(generations, generation)
		}
	}
	slices.Sort(generations)
	return generations, err
}

// chooseManifests returns the wanted generation, or all if that is 0. It never returns none.
func chooseManifests(ctx context.Context, store Store, wanted int64) ([]int64, error) {
	generations, err := listManifests(ctx, store)
	switch {
	case err != nil:
		return nil, err
	case len(generations) == 0:
		return nil, fmt.Errorf(`%s holds no complete backup; check the name, or make one with "broker backup"`, store)
	case wanted == 0:
		return generations, nil
	case !slices.Contains(generations, wanted):
		return nil, fmt.Errorf(`%s has no generation %d; "broker backup list" shows those that it has`, store, wanted)
	}
	return []int64{wanted}, nil
}

func readManifest(ctx context.Context, store Store, generation int64) (m *manifest, _ error) {
	data, err := store.get(ctx, manifestObject(generation), nil, maxManifestBytes)
	if errors.Is(err, vfs.ErrTooLarge) {
		err = fmt.Errorf("%w: %w", errDamaged, err)
	} else if err == nil {
		m, err = parseManifest(data)
	}
	if err == nil && m.Generation != generation {
		err = fmt.Errorf("%w: it is that of generation %d", errDamaged, m.Generation)
	}
	if err != nil {
		return nil, fmt.Errorf("the manifest of generation %d: %w", generation, err)
	}
	return m, nil
}

// survey reads manifests one at a time, and shows visit those that are whole. It leaves out any that
// has expired since it was listed.
func survey(ctx context.Context, store Store, numbers []int64, visit func(*manifest)) (generations []Generation, _ error) {
	for _, number := range numbers {
		switch m, err := readManifest(ctx, store, number); {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case errors.Is(err, fs.ErrNotExist):
		case errors.Is(err, errDamaged):
			generations = append(generations, Generation{Number: number, Problem: err.Error()})
		case err != nil:
			return nil, err
		default:
			generations = append(generations, m.summary())
			visit(m)
		}
	}
	return generations, nil
}

// Listing is what a store holds.
type Listing struct {
	// Generations begin with the oldest.
	Generations []Generation `json:"generations"`
	// StoredBytes counts each chunk once, those of unfinished backups too.
	StoredBytes int64 `json:"stored_bytes"`
	// Verified is when Verify last found the newest generation whole.
	Verified time.Time `json:"verified,omitzero"`
}

// List reads the manifests and no records. It changes nothing.
func List(ctx context.Context, store Store) (listing Listing, _ error) {
	numbers, err := chooseManifests(ctx, store, 0)
	if err != nil {
		return listing, err
	}
	if listing.Generations, err = survey(ctx, store, numbers, func(*manifest) {}); err != nil {
		return listing, err
	}
	chunks, err := listChunks(ctx, store)
	for c := range chunks {
		listing.StoredBytes += c.length
	}
	listing.Verified = lastVerified(ctx, store)
	return listing, err
}
