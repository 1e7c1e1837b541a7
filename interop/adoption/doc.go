// Package adoption takes one set of directories from Kafka to Cordwood, back to Kafka and to Cordwood again,
// for each release of Kafka. It can also save what Kafka left, for the tests of package adopt:
//
//	go -C interop test ./adoption -save ../../internal/adopt/testdata
package adoption
