package adopt

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/checkpoint"
	"github.com/cordwood/cordwood/internal/config"
	"github.com/cordwood/cordwood/internal/layout"
	"github.com/cordwood/cordwood/internal/metadata"
	"github.com/cordwood/cordwood/internal/vfs"
)

const command = "`broker adopt --config server.properties`"

// Check says why a broker must not start on its log directories, of which dirs are online and locked: they
// are Kafka's, or Kafka has run on them since they were adopted, or the settings lack Kafka's retention.
// In each case a start could delete records that Kafka would have kept. Check never writes.
func Check(fsys vfs.FS, dirs []string, settings *config.Broker, image *metadata.Image) error {
	fsys = vfs.OrOS(fsys)
	adoption, adopted := image.Adoption()
	if len(dirs) == 0 || !adopted && image.Sequence() > 0 {
		return nil
	}
	for _, dir := range append(slices.Clone(dirs), settings.KafkaMetadataDir, adoption.MetadataDir) {
		if dir == "" {
			continue
		}
		epoch, err := readQuorumEpoch(fsys, dir)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case !adopted:
			if _, err := identify(fsys, []string{dirs[0], dir}, -1); err != nil {
				continue // Kafka's settings, with its metadata.log.dir, are being used for other log directories.
			}
			return fmt.Errorf("%s is Kafka's; take it over with %s, or use an empty directory", dir, command)
		case (err != nil || epoch != adoption.QuorumEpoch) && !lastUsedByCordwood(fsys, dirs):
			return fmt.Errorf("the log directories have been used by Kafka since they were adopted; run %s again, to pick up what it changed", command)
		}
		return checkDefaults(settings, image, adoption)
	}
	return nil
}

// lastUsedByCordwood tells a Kafka that has served from one that tried to start and was kept out, which has
// held an election all the same. Kafka cannot get past the guard, and once past it removes our marker.
func lastUsedByCordwood(fsys vfs.FS, dirs []string) bool {
	ours, others := 0, 0
	for _, dir := range dirs {
		entries, _ := fsys.List(dir) // One that cannot be read says nothing either way.
		if slices.Contains(entries, vfs.Entry{Name: layout.GuardDir, IsDir: true}) {
			return true
		}
		if marker, _ := readIfExists(fsys, filepath.Join(dir, checkpoint.CleanShutdownFile)); bytes.Equal(marker, layout.CleanShutdownMarker()) {
			ours++
		} else if slices.ContainsFunc(entries, func(e vfs.Entry) bool { return metadata.IsFile(e.Name) }) {
			others++
		}
	}
	return ours > 0 && others == 0
}

// guardedDefaults are the topic settings whose own defaults delete records, with those defaults.
var guardedDefaults = map[string]string{"retention.ms": "604800000", "cleanup.policy": "delete"}

// staticDefaults lists the guardedDefaults to which the static settings give another value.
func staticDefaults(layers config.Layers) string {
	var names []string
	for _, entry := range layers.DescribeTopic(nil) {
		if usual, guarded := guardedDefaults[entry.Name]; guarded && entry.Source == kmsg.ConfigSourceStaticBrokerConfig && *entry.Value != usual {
			names = append(names, entry.Name)
		}
	}
	return strings.Join(names, ",")
}

// checkDefaults catches a start without Kafka's server.properties, which is not part of the directories.
func checkDefaults(settings *config.Broker, image *metadata.Image, adoption metadata.Adoption) error {
	for _, entry := range image.Layers(settings, settings.NodeID).DescribeTopic(nil) {
		if entry.Source == kmsg.ConfigSourceDefaultConfig && slices.Contains(strings.Split(adoption.StaticDefaults, ","), entry.Name) {
			return fmt.Errorf("the settings that Kafka ran with gave topics their own default for %s, and these do not, so records could be deleted; "+
				"start with --config server.properties, or set log.%[1]s", entry.Name)
		}
	}
	return nil
}
