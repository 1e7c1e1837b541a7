// Package differential sends the same seeded requests, valid and invalid, to Cordwood and to Apache
// Kafka, and compares every field of the answers. It fails on a difference that docs/compatibility.md
// does not list, on a listed one that is gone, and on an advertised version that no request used.
//
//	go -C interop test ./differential
//	go -C interop test ./differential -seed 7 -rounds 200 -timeout 1h
//	go -C interop test ./differential -seed 7 -rounds 200 -run 'Kafka/transactions/^31$' -v -transcript
//
// A round plays one scene of each kind. A scene depends only on the seed and its own name, so the last
// command repeats one alone, and prints its requests and answers.
package differential
