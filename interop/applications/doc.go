// Package applications runs Kafka Streams and Kafka Connect against the broker's binary, and kills both sides.
// It also restarts a cluster, node by node, under producers. It needs a JDK and Maven.
//
//	go -C interop test ./applications
//	go -C interop test ./applications -v -kills 60 -timeout 1h
//
// With -reference the broker is Kafka, which checks the tests.
package applications
