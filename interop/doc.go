// Package interop holds Cordwood against Apache Kafka, its tools and other people's clients. It is a
// module of its own because it needs Java 17 or later, Maven and kcat. Kafka's jars are fetched on first
// use, into the user's cache directory.
//
//	go -C interop test .
//	go -C interop test -exec sudo . -v -run PowerCut -cuts 20 -timeout 1h
//	go -C interop run ./cmd/bench
//	go -C interop run ./cmd/kafkadata ../log/testdata/kafka
//
// The second counts what Kafka loses in Cordwood's power-cut test, the third measures the two side by
// side, and the last has Kafka write the partitions that package log is tested on.
package interop
