// Package security signs in to the built binary with the Java client and with librdkafka, by each mechanism. The
// broker reads a Kafka server.properties, and stores that keytool made. Kafka's ConfigCommand manages the users.
// It needs a JDK, Maven, and Python with pip.
//
// Each client has a program that is given files of client properties, and a token for those that ask for OAUTHBEARER.
// With each file it writes a record to the topic "signed", reads it back, and prints "FILE ok" or "FILE refused".
package security
