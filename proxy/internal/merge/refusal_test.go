package merge

import (
	"net/http"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

func TestACostlyRefusalIsNotDecoded(t *testing.T) {
	for causes, want := range map[int]string{1: "said", 100_000: "the apiserver answered 299"} {
		body := `{"message":"said","details":{"causes":[` + strings.Repeat("{},", causes) + `{}]}}`
		if got := refusalOf(&wire.Answer{Code: 299, Header: http.Header{}, Body: []byte(body)}).Message; got != want {
			t.Errorf("with %d causes it says %q", causes, got)
		}
	}
}
