package api

// RequestNames lists both tables.
func RequestNames() (names []string) {
	for _, row := range table() {
		names = append(names, row.name())
	}
	for _, route := range ownTable() {
		names = append(names, route.name)
	}
	return names
}
