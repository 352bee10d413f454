package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"gatehouse.dev/gatehouse/internal/state"
)

func TestNoCommandMakesKeysInALostState(t *testing.T) {
	path := filepath.Join(t.TempDir(), "gatehouse.yaml")
	const text = `{apiVersion: gatehouse.dev/v1, kind: Gateway, spec: {publicURL: "https://k8s.example.com"}}
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: one}
spec: {params: {cluster: one}, members: [{source: gatehouse, user: agent, profile: karmada-agent}]}
`
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	_, store, err := openState(path)
	if err != nil {
		t.Fatal(err)
	}
	if err := store.Mark.Set(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{{"ca"}, {"invite", "agent"}} {
		root := newRootCommand()
		root.SetArgs(append(args, "--config", path))
		root.SetOut(io.Discard)
		root.SetErr(io.Discard)
		if err := root.ExecuteContext(t.Context()); !errors.Is(err, state.ErrLost) {
			t.Errorf("%s gave %v", args[0], err)
		}
	}
	if records, err := store.List(t.Context(), ""); err != nil || len(records) > 0 {
		t.Errorf("the lost state has %d records: %v", len(records), err)
	}
}
