// Package houserules holds the tests that keep the source in shape. It has no other code.
package houserules
