// Package clients takes the common Kafka clients through one round trip against the built binary. It needs a JDK,
// Maven, Python with pip, and Node.js with npm. The clients are fetched on first use, into the user's cache directory.
//
// Each client has a program that is given the broker's address and a group protocol, and does this:
//
//  1. It produces the keys 0 to 29 to the topic "input", with the value "new", and reads them in the group "readers".
//  2. It produces the keys 30 to 39, and reads them as a new member of that group, which must resume from its commit.
//  3. It reads all 40 in the group "copiers", and writes their keys to "output" in three transactions. The first has
//     the value "first" and the group's offsets, and commits. The second has "aborted" and offsets of 0, and aborts.
//     The third has "last" and no offsets, and commits.
//  4. It reads 80 records of "output" in the group "auditors", with read_committed.
//
// It prints each record that it reads as "STEP KEY VALUE". A client has its default settings, except that it starts from
// the earliest offset, and has what it needs for transactions.
package clients
