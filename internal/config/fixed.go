package config

import (
	"bytes"

	"go.yaml.in/yaml/v3"
)

// KeepFixed returns s with the running values of the keys that only a restart
// can change, and the names of those whose values differ.
func (s GatewaySpec) KeepFixed(running GatewaySpec) (GatewaySpec, []string) {
	var changed []string
	keep(&changed, "listen", &s.Listen, running.Listen)
	keep(&changed, "publicURL", &s.PublicURL, running.PublicURL)
	keep(&changed, "adminListen", &s.AdminListen, running.AdminListen)
	keep(&changed, "tls", &s.TLS, running.TLS)
	running.Upstream.SharedWatches = s.Upstream.SharedWatches // it is part of the policy, which reloads
	keep(&changed, "upstream", &s.Upstream, running.Upstream)
	keep(&changed, "state", &s.State, running.State)
	keep(&changed, "audit", &s.Audit, running.Audit)
	keep(&changed, "limits.streamsPerConnection", &s.Limits.StreamsPerConnection, running.Limits.StreamsPerConnection)
	keep(&changed, "limits.headerTimeout", &s.Limits.HeaderTimeout, running.Limits.HeaderTimeout)
	return s, changed
}

// keep compares values as YAML, which leaves out their positions: moving a
// key down a line is no change.
func keep[T any](changed *[]string, key string, value *T, running T) {
	a, errA := yaml.Marshal(*value)
	b, errB := yaml.Marshal(running)
	if errA != nil || errB != nil || !bytes.Equal(a, b) {
		*changed = append(*changed, key)
	}
	*value = running
}
