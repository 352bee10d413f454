package main

import (
	"context"
	"fmt"
	"os/exec"
	"strings"

	"gatehouse.dev/gatehouse/test/testbed"
)

// h2loadCost is requestCost with a client that takes far less of the upstream's
// core, so that each proxy meets its requests in larger batches.
func (b *bench) h2loadCost(ctx context.Context) error {
	h2load, err := exec.LookPath("h2load")
	if err != nil {
		return fmt.Errorf("%w; on Debian, install the package nghttp2-client", err)
	}
	proxies := map[string]*running{}
	for _, name := range []string{gatehouse, nginx} {
		r, err := b.start(name)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		defer r.close()
		proxies[name] = r
	}
	each := b.requests / turns
	return b.alternate(proxies, h2loadCPU, 1e6/float64(each*turns), func(c *client) error {
		args := []string{fmt.Sprint("--requests=", each), fmt.Sprint("--max-concurrent-streams=", inFlight)}
		for name := range c.header {
			args = append(args, "--header="+name+": "+c.header.Get(name))
		}
		result := testbed.Run(exec.CommandContext(ctx, h2load, append(args, c.url+objectPath)...))
		// It exits with 0 whatever the answers were.
		if !strings.Contains(result.Stdout, fmt.Sprintf("status codes: %d 2xx", each)) {
			return fmt.Errorf("not every request succeeded:\n%s%s", result.Stdout, result.Stderr)
		}
		return nil
	})
}
