package server

import "net/http"

// roomyHandler gives a request its stack at once. Each runs on a new goroutine,
// which starts with at most 4 KiB as a rule, and needs 8. The runtime moves a
// stack frame by frame, so that costs least before there are many. This is a type
// of its own because http.HandlerFunc and a method value would add two frames.
type roomyHandler struct{ serve http.HandlerFunc }

func (h *roomyHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	growStack(0)
	h.serve(w, r)
}

// growStack takes an index so that the compiler must keep the array.
//
//go:noinline
func growStack(index int) byte {
	var room [3 << 10]byte
	return room[index]
}
