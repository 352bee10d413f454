package barrier

import (
	"context"
	"fmt"
	"strings"
	"testing"
)

func TestAClusterThatHasEveryResourceCannotFillTheMemory(t *testing.T) {
	clock := func(context.Context) (uint64, error) { return 1, nil }
	b := New(Options{Revision: clock})
	for i := range 5000 {
		resource := Resource{Name: fmt.Sprint(strings.Repeat("r", i/5), i), Clock: clock}
		if _, err := b.readingAfter(t.Context(), barrier{}, resource); err != nil {
			t.Fatal(err)
		}
	}
	kept := 0
	for name := range b.clocks.byName {
		kept += len(name)
	}
	if kept > 384<<10 {
		t.Errorf("it keeps %d KiB of names", kept>>10)
	}
}

func TestReadingsKeepToTheirRoom(t *testing.T) {
	clock := func(context.Context) (uint64, error) { return 1, nil }
	b := New(Options{Revision: clock, Room: func(_ string, bytes int64) bool { return bytes <= 10*readingBytes }})
	for i := range 100 {
		_, err := b.readingAfter(t.Context(), barrier{}, Resource{Name: fmt.Sprint(i), Clock: clock})
		if err != nil || len(b.clocks.byName) > 10 {
			t.Fatalf("it keeps %d readings: %v", len(b.clocks.byName), err)
		}
	}
}
