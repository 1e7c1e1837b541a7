package api

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestManualListsExactlyTheRequestsThatAreServed(t *testing.T) {
	manual, err := os.ReadFile("../../docs/protocol.md")
	if err != nil {
		t.Fatal(err)
	}
	want := "| Key | Request | Versions | Largest request |\n|---|---|---|---|\n"
	for _, row := range table() {
		versions := fmt.Sprintf("%d-%d", row.minVersion, row.maxVersion)
		if row.minVersion == row.maxVersion {
			versions = fmt.Sprint(row.minVersion)
		}
		limit := fmt.Sprintf("%d KiB", row.maxBytes>>10)
		if row.maxBytes == anyBytes {
			limit = "`socket.request.max.bytes`"
		} else if row.maxBytes >= 1<<20 {
			limit = fmt.Sprintf("%d MiB", row.maxBytes>>20)
		}
		want += fmt.Sprintf("| %d | %s | %s | %s |\n", row.key, row.name(), versions, limit)
	}
	if !strings.Contains(string(manual), want+"\n") {
		t.Errorf("docs/protocol.md should hold this table:\n%s", want)
	}
}
