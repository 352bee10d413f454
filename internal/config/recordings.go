package config

import (
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/internal/document"
)

const (
	// minRetention leaves a replica time to show the others that a silent shell is still open.
	minRetention = time.Hour
	// minRecordingBytes catches a size that was meant as MiB.
	minRecordingBytes = 64 << 10
)

// Recordings is where the execs and attaches of recorded members go.
type Recordings struct {
	Position document.Position `yaml:"-"`
	// Dir is a directory that gets one asciicast v2 file for each. Tenants with
	// record need it.
	Dir string `yaml:"dir"`
	// Retention is how long a recording is kept after its last event, at least
	// 1h. Without it none is deleted.
	Retention time.Duration `yaml:"retention"`
	// Input keeps what callers type too, passwords included.
	Input bool `yaml:"input"`
	// MaxBytes is the largest recording. The default is 268435456 (256 MiB).
	MaxBytes int64 `yaml:"maxBytes"`
	// DailyBytes is how much one caller's recordings may take in 24 hours, on
	// each replica. The default is eight times maxBytes.
	DailyBytes int64 `yaml:"dailyBytes"`
}

func (c *checker) recordings(r *Recordings) {
	written := r.Retention != 0 || r.Input || r.MaxBytes != 0 || r.DailyBytes != 0
	c.required(r.Position, "dir", r.Dir != "" || !written, "the directory for the recordings")
	c.path(r.Position, &r.Dir)
	if r.Position.Has("retention") && r.Retention < minRetention {
		c.Addf(r.Position.At("retention"), "retention must be at least 1h; remove it to keep recordings for ever")
	}
	positive(c, r.Position, "maxBytes", &r.MaxBytes, defaults.RecordingBytes)
	positive(c, r.Position, "dailyBytes", &r.DailyBytes, defaults.DailyRecordingBytes(r.MaxBytes))
	if min(r.MaxBytes, r.DailyBytes) < minRecordingBytes {
		c.Addf(r.Position, "recordings.maxBytes and dailyBytes are in bytes, and must be at least %d", minRecordingBytes)
	}
}

// checkTenant refuses a tenant whose members would get no shell at all.
func (r Recordings) checkTenant(tenant *authz.Tenant, problems *document.Problems) {
	if r.Dir != "" {
		return
	}
	const message = "record needs a place for the recordings; set recordings.dir in the Gateway"
	if tenant.Spec.Record {
		problems.Addf(tenant.Spec.Position.At("record"), message)
	}
	for _, member := range tenant.Spec.Members {
		if member.Record {
			problems.Addf(member.Position.At("record"), message)
		}
	}
}
