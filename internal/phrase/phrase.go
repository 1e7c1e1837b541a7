// Package phrase words quantities for people to read.
package phrase

import "fmt"

// Bytes gives a size in the largest binary unit that it fills, as in 1.5 GiB.
func Bytes(bytes int64) string {
	if bytes < 1<<10 {
		return Count(bytes, "byte")
	}
	const prefixes = "KMGTPE"
	size, prefix := float64(bytes)/(1<<10), 0
	for ; size >= 1<<10; size /= 1 << 10 {
		prefix++
	}
	return fmt.Sprintf("%.1f %ciB", size, prefixes[prefix])
}

// Count takes a noun whose plural ends in s.
func Count[N int | int64](count N, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}
