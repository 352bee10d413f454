package main

import (
	"fmt"
	"os"
	"time"

	"github.com/prometheus/procfs"
)

// process is a proxy's process id, through which the kernel is asked about it.
type process int

type usage struct {
	// cpu is user and system time.
	cpu time.Duration
	// resident and peak are in bytes.
	resident, peak float64
}

func (p process) usage() (usage, error) {
	proc, err := procfs.NewProc(int(p))
	if err != nil {
		return usage{}, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return usage{}, err
	}
	status, err := proc.NewStatus()
	return usage{time.Duration(stat.CPUTime() * float64(time.Second)), float64(status.VmRSS), float64(status.VmHWM)}, err
}

// cost returns the CPU that work took, and how far resident memory rose: in
// the end, and at its peak.
func (p process) cost(work func() error) (usage, error) {
	const resetPeak = "5"
	if err := os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", p), []byte(resetPeak), 0); err != nil {
		return usage{}, err
	}
	before, err := p.usage()
	if err != nil {
		return usage{}, err
	}
	if err := work(); err != nil {
		return usage{}, err
	}
	after, err := p.usage()
	return usage{after.cpu - before.cpu, after.resident - before.resident, after.peak - before.resident}, err
}

// cpuDuring returns the CPU that each process took while work ran.
func cpuDuring(processes []process, work func() error) ([]time.Duration, error) {
	cpu := make([]time.Duration, len(processes))
	for i, p := range processes {
		before, err := p.usage()
		if err != nil {
			return nil, err
		}
		cpu[i] = -before.cpu
	}
	if err := work(); err != nil {
		return nil, err
	}
	for i, p := range processes {
		after, err := p.usage()
		if err != nil {
			return nil, err
		}
		cpu[i] += after.cpu
	}
	return cpu, nil
}
