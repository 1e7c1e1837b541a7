module github.com/cordwood/cordwood/interop

go 1.26.0

replace github.com/cordwood/cordwood => ../

require (
	github.com/cordwood/cordwood v0.0.0
	github.com/twmb/franz-go v1.22.4
	github.com/twmb/franz-go/pkg/kmsg v1.15.3
	golang.org/x/sync v0.22.0
	golang.org/x/sys v0.51.0
)

require (
	github.com/klauspost/compress v1.21.0 // indirect
	github.com/pierrec/lz4/v4 v4.2.0 // indirect
)
