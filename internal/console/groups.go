package console

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/browse"
	"github.com/cordwood/cordwood/internal/extension"
	"github.com/cordwood/cordwood/internal/metadata"
)

// maxListedTopics bounds the topics that a group's row names.
const maxListedTopics = 3

// groupName has the id twice, since one that is no UTF-8 does not survive JSON.
type groupName struct {
	ID      string `json:"id"`
	Escaped string `json:"escaped"`
}

func nameOf(id []byte) groupName {
	return groupName{ID: string(id), Escaped: strings.ReplaceAll(url.QueryEscape(string(id)), "+", "%20")}
}

// groupRow has no more than ListGroups would tell, unless it is Described.
type groupRow struct {
	groupName
	Type         string `json:"type"`
	ProtocolType string `json:"protocol_type"`
	State        string `json:"state"`
	Assignor     string `json:"assignor,omitempty"`
	Described    bool   `json:"described"`
	Members      int    `json:"members"`
	// Topics has the first of TopicCount.
	Topics     []string `json:"topics,omitempty"`
	TopicCount int      `json:"topic_count"`
	// Lag lacks some partitions if it is Partial.
	Lag     int64 `json:"lag,string"`
	Partial bool  `json:"partial"`
}

func (v visit) groupRow(g extension.GroupSummary) groupRow {
	row := groupRow{groupName: nameOf(g.ID), Type: g.Type, ProtocolType: g.ProtocolType, State: g.State}
	if row.Described = v.holds(describeGroup(row.ID)); row.Described {
		row.Members, row.Assignor, row.Partial = g.MemberCount, g.Assignor, g.Omitted
	}
	return row
}

// offsetRow has a Lag unless it has an Error.
type offsetRow struct {
	partition browse.Partition
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// Committed is nil for a partition that is only assigned.
	Committed *int64 `json:"committed,string"`
	Lag       int64  `json:"lag,string"`
	// Client is the client id of the member that has the partition, if any.
	Client *string `json:"client"`
	extension.Measure
}

// offsetRows returns those in the topics that the caller may describe.
func (v visit) offsetRows(g extension.GroupSummary) (rows []offsetRow) {
	for id, offsets := range g.Offsets {
		if topic, exists := v.image.TopicByID(metadata.TopicID(id)); exists && v.seesTopic(topic.Name) {
			for index, offset := range offsets {
				rows = append(rows, offsetRow{partition: browse.Partition{Topic: topic.ID, Index: index}, Topic: topic.Name, Partition: index, Committed: &offset})
			}
		}
	}
	return rows
}

// addLag completes each group and the offsets that go with it. It asks about a partition once.
func (v visit) addLag(groups []groupRow, offsets [][]offsetRow) {
	wanted := map[browse.Partition]bool{}
	for _, rows := range offsets {
		for _, row := range rows {
			wanted[row.partition] = true
		}
	}
	measures := v.Browser.Measure(v.Context(), slices.Collect(maps.Keys(wanted)), false)
	for i, rows := range offsets {
		group, topics := &groups[i], map[string]bool{}
		for j := range rows {
			row := &rows[j]
			if row.Measure = measures[row.partition]; row.Committed != nil {
				row.Lag = browse.Lag(*row.Committed, row.Measure)
			}
			group.Lag, group.Partial, topics[row.Topic] = group.Lag+row.Lag, group.Partial || row.Error != "", true
		}
		group.Topics, group.TopicCount = slices.Sorted(maps.Keys(topics))[:min(len(topics), maxListedTopics)], len(topics)
	}
}

type groupsAnswer struct {
	table[groupRow]
	Problems []string `json:"problems,omitempty"`
}

// groups lists all, or those with offsets in a topic. It works out the lag only of the page that it shows, unless it
// sorts by that.
func (v visit) groups() (answer groupsAnswer, _ error) {
	request := extension.SummaryRequest{Offsets: v.sortColumn() == "lag"}
	inTopic := v.query.Get("topic") != ""
	if inTopic {
		topic, err := v.topic(kmsg.ACLOperationDescribe)
		if err != nil {
			return answer, err
		}
		request.TopicID = extension.TopicID(topic.ID)
	}
	var rows []groupRow
	matches := v.search()
	summaries, problems := v.Browser.Groups(v.Context(), request)
	for _, g := range summaries {
		if row := v.groupRow(g); matches(row.ID) && (row.Described || !inTopic && v.seesGroup(row.ID)) {
			rows = append(rows, row)
		}
	}
	if request.Offsets {
		v.addLagFrom(rows, summaries)
	}
	sortRows(v, rows, map[string]func(a, b groupRow) int{
		"id":      by(func(r groupRow) string { return r.ID }),
		"state":   by(func(r groupRow) string { return r.State }),
		"members": by(func(r groupRow) int { return r.Members }),
		"lag":     by(func(r groupRow) int64 { return r.Lag }),
	})
	answer = groupsAnswer{pageOf(v, rows), problems}
	if !request.Offsets && len(answer.Rows) > 0 {
		for _, row := range answer.Rows {
			request.Groups = append(request.Groups, []byte(row.ID))
		}
		request.Offsets = true
		summaries, _ = v.Browser.Groups(v.Context(), request) // A group that it lacks is marked.
		v.addLagFrom(answer.Rows, summaries)
	}
	return answer, nil
}

// addLagFrom takes summaries in order of id.
func (v visit) addLagFrom(rows []groupRow, summaries []extension.GroupSummary) {
	offsets := make([][]offsetRow, len(rows))
	for i, row := range rows {
		at, found := slices.BinarySearchFunc(summaries, row.ID, func(g extension.GroupSummary, id string) int { return cmp.Compare(string(g.ID), id) })
		if rows[i].Partial = row.Described && (!found || summaries[at].Omitted); found && row.Described {
			offsets[i] = v.offsetRows(summaries[at])
		}
	}
	v.addLag(rows, offsets)
}

// describedGroup is the group that a request names, with only the topics that its caller may describe.
type describedGroup struct {
	row     groupRow
	offsets []offsetRow
	members []extension.GroupMember
}

func (v visit) group() (none describedGroup, _ error) {
	id := v.query.Get("group")
	if err := v.need(describeGroup(id)); err != nil {
		return none, err
	}
	summaries, problems := v.Browser.Groups(v.Context(), extension.SummaryRequest{Groups: [][]byte{[]byte(id)}, Offsets: true, Members: true})
	switch {
	case len(problems) > 0:
		return none, errors.New(problems[0])
	case len(summaries) == 0:
		return none, refuse(http.StatusNotFound, "There is no group %.200q.", id)
	}
	g := summaries[0]
	offsets, clients := v.offsetRows(g), map[browse.Partition]*string{}
	for _, member := range g.Members {
		maps.DeleteFunc(member.Assigned, func(topic string, _ []int32) bool { return !v.seesTopic(topic) })
		for name, indexes := range member.Assigned {
			topic, _ := v.image.Topic(name)
			for _, index := range indexes {
				p := browse.Partition{Topic: topic.ID, Index: index}
				_, committed := g.Offsets[extension.TopicID(topic.ID)][index]
				if !committed && !g.Omitted && clients[p] == nil && 0 <= index && index < topic.PartitionCount {
					offsets = append(offsets, offsetRow{partition: p, Topic: name, Partition: index})
				}
				clients[p] = &member.ClientID
			}
		}
	}
	for i := range offsets {
		offsets[i].Client = clients[offsets[i].partition]
	}
	rows := []groupRow{v.groupRow(g)}
	v.addLag(rows, [][]offsetRow{offsets})
	return describedGroup{rows[0], offsets, g.Members}, nil
}

type groupAnswer[Row any] struct {
	Group groupRow `json:"group"`
	table[Row]
}

func (v visit) groupOffsets() (none groupAnswer[offsetRow], _ error) {
	g, err := v.group()
	if err != nil {
		return none, err
	}
	inOrder := func(a, b offsetRow) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	}
	slices.SortFunc(g.offsets, inOrder)
	sortRows(v, g.offsets, map[string]func(a, b offsetRow) int{"topic": inOrder, "lag": by(func(r offsetRow) int64 { return r.Lag })})
	return groupAnswer[offsetRow]{g.row, pageOf(v, g.offsets)}, nil
}

func (v visit) groupMembers() (groupAnswer[extension.GroupMember], error) {
	g, err := v.group()
	return groupAnswer[extension.GroupMember]{g.row, pageOf(v, g.members)}, err
}
