package refusal

import (
	"net/http"
	"testing"
)

func TestTheHelpURLTakesThePlaceOfAdviceAlone(t *testing.T) {
	for message, want := range map[string]string{
		"no; an administrator can add you":                   "no; ask at https://help to add you",
		"revoked; ask an administrator":                      "revoked; ask at https://help",
		"a baseline, which only an administrator can change": "a baseline, which only an administrator can change; for help, see https://help",
	} {
		denial := &Refusal{Code: http.StatusForbidden, Message: message}
		if got := denial.WithHelp("https://help").Message; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
