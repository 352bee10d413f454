package share

import (
	"strconv"
	"testing"
)

func TestNobodyTakesAPoolFromTheOthers(t *testing.T) {
	const size = 1200
	var pool Pool
	takers := []struct {
		holder Holder
		want   int64
	}{
		{Holder{"a", "alice"}, 400},
		{Holder{"a", "bob"}, 134},
		{Holder{Group: "b"}, 333},
		{Holder{"c", "carol"}, 111},
	}
	for _, taker := range takers {
		var got int64
		for pool.Take(taker.holder, 1, size) {
			got++
		}
		if got != taker.want {
			t.Errorf("%v got %d, want %d", taker.holder, got, taker.want)
		}
	}
	if pool.Take(Holder{Group: "d"}, 300, size) {
		t.Error("the pool gave more than it has")
	}
	for _, taker := range takers {
		pool.Give(taker.holder, taker.want)
	}
	if pool.total != 0 || len(pool.held) != 0 {
		t.Errorf("the pool still counts %d, for %v", pool.total, pool.held)
	}
}

func TestAMemberOfManyGroupsLeavesHalfOfAPool(t *testing.T) {
	const size = 1200
	var pool Pool
	for group := range 40 {
		for pool.Take(Holder{strconv.Itoa(group), "alice"}, 1, size) {
			continue
		}
	}
	if pool.total > size/2 {
		t.Errorf("one member holds %d of %d", pool.total, size)
	}
}
