package config

import "time"

// Transactions holds the settings of the transaction coordinator.
type Transactions struct {
	MaxTimeout, IDExpiration time.Duration
	MaxIDs, MaxPartitions    int
	VerifyPartitions         bool
}

var transactionTable = []setting{
	{
		name: "transaction.max.timeout.ms", kind: intFrom(1), fallback: "900000",
		doc:      "The longest transaction.timeout.ms that a producer may ask for.",
		toBroker: func(b *Broker, v value) { b.Transactions.MaxTimeout = v.duration() },
	},
	{
		name: "transaction.partition.verification.enable", kind: boolean, fallback: "true",
		doc:      "Whether a write by a producer from before KIP-890 is refused unless its partition is in the transaction. Without that, a late one can hang.",
		toBroker: func(b *Broker, v value) { b.Transactions.VerifyPartitions = v.boolean },
	},
	{
		name: "transactional.id.expiration.ms", kind: intFrom(1), fallback: "604800000",
		doc:      "The time after which a transactional id with no open transaction is forgotten.",
		toBroker: func(b *Broker, v value) { b.Transactions.IDExpiration = v.duration() },
	},
	{
		name: "transactional.id.max.count", kind: intFrom(1), fallback: "1000000",
		doc:      "The most transactional ids, each counted once for every 256 bytes that it begins. A further one gets POLICY_VIOLATION.",
		toBroker: func(b *Broker, v value) { b.Transactions.MaxIDs = int(v.integer) },
	},
	{
		// At the upper bound, with a topic of the longest name for each, a transaction's record is under 13 MiB.
		name: "transaction.max.partitions", kind: intBetween(1, 50_000), fallback: "50000",
		doc:      "The most partitions in one transaction. A further one gets POLICY_VIOLATION.",
		toBroker: func(b *Broker, v value) { b.Transactions.MaxPartitions = int(v.integer) },
	},
}
