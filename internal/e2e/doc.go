// Package e2e tests the broker's binary from outside: it is killed, starved of descriptors, and run on
// real file systems that lose power or fill up, alone and as a cluster whose network fails.
//
// Without flags the tests take seconds and need no privileges. The rest:
//
//	go test ./internal/e2e -v -run Kill -kills 500 -timeout 1h
//	go test ./internal/e2e -v -run Descriptors -full-scale -timeout 1h
//	go test -exec sudo ./internal/e2e/loopdisk -root
//	go test -exec sudo ./internal/e2e -v -root -run 'PowerCut|FullDisk' -cuts 200 -timeout 1h
//	go test -exec sudo ./internal/e2e -v -root -run UnderAllFaults -rounds 200 -stretch 3 -timeout 1h
//
// With -root the tests make ext4 and XFS images and network namespaces, for which they need Linux, mkfs.ext4,
// mkfs.xfs, ip and nsenter.
package e2e
