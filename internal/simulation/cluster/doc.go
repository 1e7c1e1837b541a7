// Package cluster holds the simulation of a cluster. The real quorum, controller, replicas, logs and metadata
// of several nodes run on simulated disks, a simulated network and the clock of testing/synctest.
//
// A seed fixes the cluster's shape and the series of faults. It does not fix the order in which goroutines
// run or Raft's timeouts, so a failure prints its trace, and its seed may need several tries to repeat it.
package cluster
