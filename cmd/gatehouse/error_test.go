package main

import (
	"errors"
	"strings"
	"testing"
)

// An error can quote what a workload cluster has answered.
func TestAnErrorCannotSteerTheTerminal(t *testing.T) {
	var printed strings.Builder
	printError(&printed, errors.New("it said: \x1b[2J\r\u202ehello\n\tand more"))
	if want := "gatehouse: it said:  [2J  hello\n\tand more\n"; printed.String() != want {
		t.Errorf("printed %q", printed.String())
	}
}
