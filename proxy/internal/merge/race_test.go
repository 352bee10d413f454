//go:build race

package merge

// The race detector makes a history ten times as slow, so `make test` runs all of them without it.
const histories = allHistories / 10
