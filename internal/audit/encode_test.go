package audit

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTimesAreWrittenAsKubernetesWritesThem(t *testing.T) {
	east := time.FixedZone("east", 5*3600+1800)
	times := []time.Time{{}}
	for _, nanoseconds := range []int{0, 999, 1000, 10_000, 100_000_000, 123_456_789, 999_999_999} {
		times = append(times, time.Date(2026, 1, 1, 3, 4, 5, nanoseconds, east))
	}
	for _, at := range times {
		got := string(appendTime([]byte("at "), at))
		want := "at " + at.UTC().Format(metav1.RFC3339Micro)
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
