package differential

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// tree is a message in a form to compare and to print. It has text or branches.
type tree struct {
	text     string
	branches map[string]tree
}

// headerBytes is how much of a produced batch is printed.
const headerBytes = 61

var (
	// identities are the fields that tell the items of a list apart. Kafka returns most lists in the
	// order of a hash table, so those with such fields are compared without regard to order.
	identities = []string{
		"ResourceType", "ResourceName", "Type", "Name", "Topic", "TopicID", "Partition", "Group", "MemberID", "Key",
		"TransactionalID", "ProducerID", "ApiKey", "Feature", "User", "FirstOffset", "ResourcePatternType", "Principal",
	}
	// unread are the fields for people, which each broker words in its own way, and kmsg's own.
	unread = []string{"ErrorMessage", "Documentation", "Version", "UnknownTags"}
)

func newTree(value reflect.Value, field string) tree {
	switch kind := value.Kind(); {
	case (kind == reflect.Pointer || kind == reflect.Slice) && value.IsNil():
		if kind == reflect.Slice && value.Type().Elem().Kind() == reflect.Struct {
			return tree{text: "null", branches: map[string]tree{}}
		}
		return tree{text: "null"}
	case kind == reflect.Pointer:
		return newTree(value.Elem(), field)
	case kind == reflect.Struct:
		branches := map[string]tree{}
		for member, inner := range value.Fields() {
			if !slices.Contains(unread, member.Name) {
				branches["."+member.Name] = newTree(inner, member.Name)
			}
		}
		return tree{branches: branches}
	case kind == reflect.Array:
		return tree{text: fmt.Sprintf("%q", bytes.TrimRight(value.Slice(0, value.Len()).Bytes(), "\x00"))}
	case field == "Records" && value.Len() > headerBytes:
		return tree{text: fmt.Sprintf("%x...", value.Bytes()[:headerBytes])}
	case kind == reflect.String, kind == reflect.Slice && value.Type().Elem().Kind() == reflect.Uint8:
		return tree{text: fmt.Sprintf("%q", value.Interface())}
	case kind == reflect.Slice:
		return listTree(value, field)
	case field == "ErrorCode" && value.Int() != 0:
		return tree{text: kerr.TypedErrorForCode(int16(value.Int())).Message}
	}
	return tree{text: fmt.Sprint(value.Interface())}
}

func listTree(list reflect.Value, field string) tree {
	items := make([]tree, list.Len())
	for i := range items {
		items[i] = newTree(list.Index(i), field)
	}
	if list.Type().Elem().Kind() != reflect.Struct {
		texts := make([]string, len(items))
		for i, item := range items {
			texts[i] = item.text
		}
		slices.Sort(texts)
		return tree{text: fmt.Sprint(texts)}
	}
	// Synonyms come strongest first.
	ordered := field == "ConfigSynonyms" || !slices.ContainsFunc(identities, func(name string) bool {
		_, found := list.Type().Elem().FieldByName(name)
		return found
	})
	if !ordered {
		slices.SortStableFunc(items, func(a, b tree) int { return cmp.Compare(a.String(), b.String()) })
	}
	branches := map[string]tree{}
	for i, item := range items {
		name := "[" + item.identity() + "]"
		if ordered {
			name = fmt.Sprintf("[%d]", i)
		}
		for branches[name].branches != nil {
			name += "'"
		}
		branches[name] = item
	}
	return tree{branches: branches}
}

func (t tree) identity() string {
	var parts []string
	for _, field := range identities {
		if branch, found := t.branches["."+field]; found && branch.text != `""` {
			parts = append(parts, strings.Trim(branch.text, `"`))
		}
	}
	return strings.Join(parts, " ")
}

func (t tree) String() string {
	if len(t.branches) == 0 {
		return cmp.Or(t.text, "[]")
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(t.branches)) {
		if text := t.branches[name].String(); name[0] == '[' {
			parts = append(parts, text)
		} else if text != "0" && text != `""` && text != "false" {
			parts = append(parts, name[1:]+":"+text)
		}
	}
	return "{" + strings.Join(parts, " ") + "}"
}

// answerTree takes nil for a connection that was closed.
func answerTree(response kmsg.Response) tree {
	if response == nil {
		return tree{text: "closed"}
	}
	return newTree(reflect.ValueOf(response), "")
}

func show(request kmsg.Request) string {
	return fmt.Sprintf("%s v%d %.3000s", kmsg.NameForKey(request.Key()), request.GetVersion(), newTree(reflect.ValueOf(request), ""))
}

// mismatches returns a line for each place where two answers differ, as in
//
//	Fetch.Topics[orders].Partitions[0].HighWatermark: 4 | 5
//
// with Cordwood's value before Kafka's. An item that one of them lacks is "absent".
func mismatches(path string, ours, theirs tree) (lines []string) {
	if ours.branches == nil || theirs.branches == nil || len(ours.branches)+len(theirs.branches) == 0 {
		if ours.String() != theirs.String() {
			lines = append(lines, fmt.Sprintf("%s: %s | %s", path, ours, theirs))
		}
		return lines
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(ours.branches)), maps.Keys(theirs.branches))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		lines = append(lines, mismatches(path+name, ours.branch(name), theirs.branch(name))...)
	}
	return lines
}

func (t tree) branch(name string) tree {
	if branch, found := t.branches[name]; found {
		return branch
	}
	return tree{text: "absent"}
}

func TestComparisonFindsWhatDiffersAndNothingElse(t *testing.T) {
	type partition = kmsg.OffsetFetchResponseTopicPartition
	answer := func(partitions ...partition) tree {
		return answerTree(&kmsg.OffsetFetchResponse{Topics: []kmsg.OffsetFetchResponseTopic{{Topic: "t", Partitions: partitions}}})
	}
	first, second := partition{Offset: 4}, partition{Partition: 1, Offset: 5}
	for want, theirs := range map[string]tree{
		"":                                       answer(second, first),
		".Topics[t].Partitions[0].Offset: 4 | 6": answer(partition{Offset: 6}, second),
		`.Topics[t].Partitions[0].Metadata: null | ""`:                 answer(partition{Offset: 4, Metadata: new("")}, second),
		".Topics[t].Partitions[0].ErrorCode: 0 | OFFSET_OUT_OF_RANGE":  answer(partition{Offset: 4, ErrorCode: 1}, second),
		".Topics[t].Partitions[0]: {Metadata:null Offset:4} | absent":  answer(second),
		".Topics[t].Partitions[0]': absent | {Metadata:null Offset:4}": answer(first, first, second),
	} {
		if got := strings.Join(mismatches("", answer(first, second), theirs), "\n"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if got := mismatches("", answer(), answerTree(nil)); len(got) != 1 || !strings.HasSuffix(got[0], "| closed") {
		t.Errorf("against a closed connection: %q", got)
	}
}
