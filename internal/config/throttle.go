package config

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A replication throttle takes a rate on a broker and a list of replicas in a topic, on the same side.
const (
	LeaderThrottle   ThrottleSide = "leader"
	FollowerThrottle ThrottleSide = "follower"
)

// ThrottleSide is the end of a copy at which a throttle counts.
type ThrottleSide string

func (s ThrottleSide) rateKey() string     { return string(s) + ".replication.throttled.rate" }
func (s ThrottleSide) replicasKey() string { return string(s) + ".replication.throttled.replicas" }

var throttledReplica = regexp.MustCompile(`^\d{1,10}:\d{1,10}$`)

var throttledReplicas = anyList.where("* or a list of PARTITION:BROKER", func(v value) bool {
	return v.text == "*" || !slices.ContainsFunc(v.list, func(item string) bool { return !throttledReplica.MatchString(item) })
})

var throttleTable = []setting{
	{
		name: LeaderThrottle.rateKey(), kind: longFrom(0), fallback: never, dynamic: true,
		doc: "The bytes a second that a leader sends from throttled replicas to followers that are out of sync. It can be set only at run time.",
	},
	{
		name: FollowerThrottle.rateKey(), kind: longFrom(0), fallback: never, dynamic: true,
		doc: "The bytes a second that a follower is sent for throttled replicas that are out of sync. It can be set only at run time.",
	},
}

// Rate returns a broker's bytes a second, if it has a limit. It takes the settings made for it and for all brokers.
func (s ThrottleSide) Rate(dynamic, clusterDefault map[string]string) (_ int64, limited bool) {
	rate, err := strconv.ParseInt(strings.TrimSpace(cmp.Or(dynamic[s.rateKey()], clusterDefault[s.rateKey()])), 10, 64)
	return rate, err == nil
}

// Replicas returns the test of whether a topic's settings list a replica.
func (s ThrottleSide) Replicas(topic map[string]string) func(partition, broker int32) bool {
	items, listed := splitList(topic[s.replicasKey()]), map[[2]int64]bool{}
	for _, item := range items {
		left, right, _ := strings.Cut(item, ":")
		partition, _ := strconv.ParseInt(left, 10, 64)
		broker, _ := strconv.ParseInt(right, 10, 64)
		listed[[2]int64{partition, broker}] = true
	}
	return func(partition, broker int32) bool {
		return len(items) > 0 && items[0] == "*" || listed[[2]int64{int64(partition), int64(broker)}]
	}
}
