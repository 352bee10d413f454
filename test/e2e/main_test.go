// Package e2e tests the real gatehouse binary in front of a real apiserver.
// Its tests run in parallel on one testbed; see package testbed for an example.
package e2e

import (
	"fmt"
	"os"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

// bed is shared: a test that would stop or reconfigure a part of it starts its own.
var bed *testbed.Bed

func TestMain(m *testing.M) {
	var err error
	bed, err = testbed.Start()
	if err != nil {
		fmt.Fprintln(os.Stderr, "start the testbed:", err)
		os.Exit(1)
	}
	defer bed.Close()
	m.Run()
}
