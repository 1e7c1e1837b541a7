package checkpoint

import (
	"errors"
	"fmt"
	"strings"

	"github.com/magiconair/properties"

	"github.com/cordwood/cordwood/internal/uuid"
)

// EncodePartitionMetadata returns the contents of PartitionMetadataFile.
func EncodePartitionMetadata(topicID [16]byte) []byte {
	return []byte("version: 0\ntopic_id: " + uuid.String(topicID))
}

// ParsePartitionMetadata returns the topic id, which is never zero. Like Kafka, it accepts later
// versions that start with the same two lines.
func ParsePartitionMetadata(data []byte) ([16]byte, error) {
	first, rest, _ := strings.Cut(textOf(data), "\n")
	second, _, _ := strings.Cut(rest, "\n")

	version, ok := strings.CutPrefix(first, "version:")
	if !ok {
		return [16]byte{}, malformed(1, errors.New(`it does not start with "version:"`))
	}
	if _, err := parseNumber[int32]("version", strings.TrimSpace(version), 0); err != nil {
		return [16]byte{}, malformed(1, err)
	}
	text, ok := strings.CutPrefix(second, "topic_id:")
	if !ok {
		return [16]byte{}, malformed(2, errors.New(`it does not start with "topic_id:"`))
	}
	id, err := uuid.Parse(strings.TrimSpace(text))
	if err != nil {
		return [16]byte{}, malformed(2, err)
	}
	if id == [16]byte{} {
		return [16]byte{}, malformed(2, errors.New("the topic id is zero"))
	}
	return id, nil
}

// Meta is the identity of a log directory.
type Meta struct {
	// ClusterID may be empty in a file from the ZooKeeper era.
	ClusterID string
	NodeID    int32
	// DirectoryID is zero in a file from before Kafka 3.7.
	DirectoryID [16]byte
}

// EncodeMeta returns the contents of MetaPropertiesFile, in version 1.
func EncodeMeta(m Meta) []byte {
	data := fmt.Appendf(nil, "cluster.id=%s\n", propertyEscaper.Replace(m.ClusterID))
	if m.DirectoryID != [16]byte{} {
		data = fmt.Appendf(data, "directory.id=%s\n", uuid.String(m.DirectoryID))
	}
	return fmt.Appendf(data, "node.id=%d\nversion=1\n", m.NodeID)
}

// propertyEscaper is needed because Kafka lets an operator choose any string as the cluster id.
var propertyEscaper = strings.NewReplacer(`\`, `\\`, " ", `\ `, "\t", `\t`, "\n", `\n`, "\r", `\r`, "\f", `\f`)

// ParseMeta parses MetaPropertiesFile in version 0 (ZooKeeper) or 1 (KRaft). Its errors name the
// key at fault.
func ParseMeta(data []byte) (Meta, error) {
	m, err := parseMeta(data)
	if err != nil {
		return Meta{}, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return m, nil
}

func parseMeta(data []byte) (m Meta, err error) {
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	file, err := loader.LoadBytes([]byte(textOf(data)))
	if err != nil {
		return m, err
	}
	value := func(key, fallback string) string { return strings.TrimSpace(file.GetString(key, fallback)) }

	m.ClusterID = value("cluster.id", "")
	nodeKey := "node.id"
	switch version := value("version", "0"); {
	case version == "0":
		nodeKey = "broker.id"
	case version != "1":
		return m, fmt.Errorf("version %.40q is neither 0 nor 1", version)
	case m.ClusterID == "":
		return m, errors.New("cluster.id is missing")
	}
	if m.NodeID, err = parseNumber[int32](nodeKey, value(nodeKey, ""), 0); err != nil {
		return m, err
	}
	if text := value("directory.id", ""); text != "" {
		if m.DirectoryID, err = uuid.Parse(text); err != nil {
			return m, fmt.Errorf("directory.id: %w", err)
		}
	}
	return m, nil
}
