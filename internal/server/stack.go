package server

// growStack gives a request its stack at once. Each runs on a new goroutine,
// which starts with at most 4 KiB as a rule, and needs 8. The runtime moves a
// stack frame by frame, so that costs least before there are many. The index
// makes the compiler keep the array.
//
//go:noinline
func growStack(index int) byte {
	var room [3 << 10]byte
	return room[index]
}
