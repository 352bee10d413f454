//go:build !race

package merge

const histories = allHistories
