package metadata

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Edits and snapshots are JSON: they are small and rare beside records, and an operator can read
// them on a bad day. Decoding is strict, so once a format version has been released, a new field or
// kind of edit needs a new one.

var editDecoders = map[string]func([]byte) (Edit, error){
	CreateTopic{}.kind():         decodeEdit[CreateTopic],
	AddPartitions{}.kind():       decodeEdit[AddPartitions],
	PlacePartitions{}.kind():     decodeEdit[PlacePartitions],
	DeleteTopic{}.kind():         decodeEdit[DeleteTopic],
	ForgetTopic{}.kind():         decodeEdit[ForgetTopic],
	SetTopicSettings{}.kind():    decodeEdit[SetTopicSettings],
	SetBrokerSettings{}.kind():   decodeEdit[SetBrokerSettings],
	SetGroupSettings{}.kind():    decodeEdit[SetGroupSettings],
	AllocateProducerIDs{}.kind(): decodeEdit[AllocateProducerIDs],
	Seed{}.kind():                decodeEdit[Seed],
	Claim{}.kind():               decodeEdit[Claim],
	RecordBackup{}.kind():        decodeEdit[RecordBackup],
	SetLease{}.kind():            decodeEdit[SetLease],
	UndeleteTopic{}.kind():       decodeEdit[UndeleteTopic],
	EndWindow{}.kind():           decodeEdit[EndWindow],
	RegisterBroker{}.kind():      decodeEdit[RegisterBroker],
	SetBrokerState{}.kind():      decodeEdit[SetBrokerState],
	RemoveNode{}.kind():          decodeEdit[RemoveNode],
	ReportFaults{}.kind():        decodeEdit[ReportFaults],
	ChangeISR{}.kind():           decodeEdit[ChangeISR],
	ElectLeaders{}.kind():        decodeEdit[ElectLeaders],
	Reassign{}.kind():            decodeEdit[Reassign],
	SetMember{}.kind():           decodeEdit[SetMember],
	DropMember{}.kind():          decodeEdit[DropMember],
	SetVoter{}.kind():            decodeEdit[SetVoter],
	CountProposal{}.kind():       decodeEdit[CountProposal],
	Expect{}.kind():              decodeEdit[Expect],
	Consensus{}.kind():           decodeEdit[Consensus],
	Install{}.kind():             decodeEdit[Install],
	Disband{}.kind():             decodeEdit[Disband],
	CreateACL{}.kind():           decodeEdit[CreateACL],
	DeleteACL{}.kind():           decodeEdit[DeleteACL],
	SetCredential{}.kind():       decodeEdit[SetCredential],
	DeleteCredential{}.kind():    decodeEdit[DeleteCredential],
	SetQuota{}.kind():            decodeEdit[SetQuota],
	DeleteQuota{}.kind():         decodeEdit[DeleteQuota],
}

type taggedEdit[Body any] struct {
	Kind string `json:"kind"`
	Edit Body   `json:"edit"`
}

// EncodeEdits returns the form in which edits are stored and sent.
func EncodeEdits(edits []Edit) ([]byte, error) {
	tagged := make([]taggedEdit[Edit], len(edits))
	for i, edit := range edits {
		tagged[i] = taggedEdit[Edit]{Kind: edit.kind(), Edit: edit}
	}
	return json.Marshal(tagged)
}

// DecodeEdits undoes EncodeEdits.
func DecodeEdits(payload []byte) ([]Edit, error) {
	tagged, err := decodeStrictly[[]taggedEdit[json.RawMessage]](payload)
	if err != nil {
		return nil, err
	}
	edits := make([]Edit, len(tagged))
	for i, entry := range tagged {
		decode, known := editDecoders[entry.Kind]
		if !known {
			return nil, fmt.Errorf("unknown kind of edit %q", entry.Kind)
		}
		if edits[i], err = decode(entry.Edit); err != nil {
			return nil, fmt.Errorf("%s: %w", entry.Kind, err)
		}
	}
	return edits, nil
}

func decodeEdit[E Edit](body []byte) (Edit, error) { return decodeStrictly[E](body) }

func decodeStrictly[T any](data []byte) (T, error) {
	var value T
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&value)
	return value, err
}

// snapshot is an Image in a form that passes the same checks on the way in as edits do.
type snapshot struct {
	Topics         []CreateTopic       `json:"topics,omitempty"`
	Tombstones     []Tombstone         `json:"tombstones,omitempty"`
	Brokers        []SetBrokerSettings `json:"brokers,omitempty"`
	Groups         []SetGroupSettings  `json:"groups,omitempty"`
	NextProducerID int64               `json:"next_producer_id"`
	Adoption       Adoption            `json:"adoption,omitzero"`
	Backup         BackupTimes         `json:"backup,omitzero"`
	Leases         map[string]int64    `json:"leases,omitempty"`
	Access
	Registrations []Broker  `json:"registrations,omitempty"`
	BrokerEpochs  int64     `json:"broker_epochs,omitempty"`
	Members       []Member  `json:"members,omitempty"`
	Plans         uint64    `json:"plans,omitempty"`
	Consensus     Consensus `json:"consensus,omitzero"`
}

// encodeImage is deterministic: equal images give equal bytes.
func encodeImage(m *Image) ([]byte, error) {
	state := snapshot{Tombstones: slices.Collect(m.Tombstones()), NextProducerID: m.nextProducerID, Adoption: m.adoption}
	state.Backup, state.Leases, state.Access = m.backupTimes, m.leases, m.Access()
	state.Registrations, state.BrokerEpochs, state.Members, state.Plans, state.Consensus = m.brokers, m.brokerEpochs, m.members, m.plans, m.consensus
	for topic := range m.Topics() {
		state.Topics = append(state.Topics, CreateTopic{
			Name: topic.Name, ID: topic.ID, Settings: topic.Settings,
			Partitions: slices.Collect(m.Partitions(topic.ID)),
		})
	}
	for _, node := range slices.Sorted(maps.Keys(m.brokerSettings)) {
		state.Brokers = append(state.Brokers, SetBrokerSettings{Node: node, Settings: m.brokerSettings[node]})
	}
	for group := range m.GroupsWithSettings() {
		state.Groups = append(state.Groups, SetGroupSettings{Group: group, Settings: m.GroupSettings(group)})
	}
	return json.Marshal(state)
}

func (m *Image) equal(other *Image) bool {
	a, aErr := encodeImage(m)
	b, bErr := encodeImage(other)
	return aErr == nil && bErr == nil && bytes.Equal(a, b)
}

func decodeImage(sequence uint64, payload []byte) (*Image, error) {
	state, err := decodeStrictly[snapshot](payload)
	if err != nil {
		return nil, err
	}
	m := NewImage()
	m.sequence, m.nextProducerID, m.adoption = sequence, state.NextProducerID, state.Adoption
	m.backupTimes, m.leases = state.Backup, state.Leases
	for _, tombstone := range state.Tombstones {
		m.tombstones.ReplaceOrInsert(tombstone)
	}
	if err := errors.Join(applyEach(m, state.Topics), applyEach(m, state.Brokers), applyEach(m, state.Groups)); err != nil {
		return nil, err
	}
	// Only now, so that the partitions were taken as they are.
	m.brokers, m.brokerEpochs, m.members, m.plans, m.consensus = state.Registrations, state.BrokerEpochs, state.Members, state.Plans, state.Consensus
	return m, state.applyTo(m)
}
