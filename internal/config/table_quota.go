package config

import "time"

// Quotas holds the settings by which clients' rates are measured.
type Quotas struct {
	Windows    int
	WindowSize time.Duration
}

var quotaTable = []setting{
	{
		name: "quota.window.num", kind: intBetween(1, 1000), fallback: "11",
		doc:      "The number of windows over which a client's rate is measured against its quota.",
		toBroker: func(b *Broker, v value) { b.Quotas.Windows = int(v.integer) },
	},
	{
		name: "quota.window.size.seconds", kind: intBetween(1, 86400), fallback: "1",
		doc:      "The length of each of those windows.",
		toBroker: func(b *Broker, v value) { b.Quotas.WindowSize = time.Duration(v.integer) * time.Second },
	},
}
