// Package suites runs the test suites of franz-go and kafka-go, unchanged, against the built binary. The versions
// are those in go.mod. Every test must pass unless a file in testdata lists it, with its outcome and the reason.
//
//	go -C interop test ./suites
//	go -C interop test ./suites -v -full -timeout 30m
//	go -C interop test ./suites -v -reference -timeout 30m
//	go -C interop test ./suites -v -replicated -run Cluster -timeout 30m
//	go -C interop test ./suites -v -only 'kafka-go/TestConn$'
//
// The second has franz-go's pipelines move 500,000 records, and the third holds the lists against Kafka. franz-go's
// suite also runs on the README's cluster at replication factor 3: its transactional pipeline, or
// with -replicated or -full all of it.
//
// The suites use fixed ports and name hosts on the internet, so they run with their broker in network namespaces that
// have only a loopback interface. That needs Linux, and either root or the right to make a user namespace.
package suites
