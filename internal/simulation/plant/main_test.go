package main

import "testing"

func TestEachFaultStillFitsTheProduct(t *testing.T) {
	for _, f := range faults {
		for _, c := range f.changes {
			if _, err := c.apply("../../.."); err != nil {
				t.Errorf("%s: %v", f.name, err)
			}
		}
	}
}
