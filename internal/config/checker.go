package config

import (
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/httpsurl"
)

// checker validates a Gateway and fills in what was left out.
type checker struct {
	document.Problems
	dir string // of the Gateway's file
}

func (c *checker) required(at document.Position, key string, given bool, what string) {
	if !given {
		c.Addf(at.At(key), "%s is missing; set it to %s", key, what)
	}
}

func (c *checker) file(at document.Position, key string, name *string, what string) {
	c.required(at, key, *name != "", what)
	c.path(at, name)
}

// path makes a path absolute, without following links: a mounted ConfigMap's
// target changes with every update.
func (c *checker) path(at document.Position, name *string) {
	if *name == "" {
		return
	}
	var err error
	dir := c.dir
	if rest, ok := strings.CutPrefix(*name, "~/"); ok {
		*name = rest
		dir, err = os.UserHomeDir()
	}
	if err == nil && !filepath.IsAbs(*name) {
		*name, err = filepath.Abs(filepath.Join(dir, *name))
	}
	if err != nil {
		c.Addf(at, "resolve a path: %v; write an absolute one", err)
	}
}

func (c *checker) address(at document.Position, key, address string) {
	if address == "" {
		return
	}
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		c.Addf(at.At(key), "%s %q is not an address; write HOST:PORT, or :PORT for every interface", key, address)
	}
}

// httpsURL returns the URL if it is acceptable.
func (c *checker) httpsURL(at document.Position, what, address string) *url.URL {
	u, err := httpsurl.ParseBase(address)
	if err != nil {
		c.Addf(at, "%s %v", what, err)
	}
	return u
}

// positive gives a key that was left out its default. A written zero is
// refused, since it reads as "no limit" and there is no such setting.
func positive[T ~int | ~int64](c *checker, at document.Position, key string, value *T, fallback T) {
	if *value > 0 {
		return
	}
	if at.Has(key) {
		c.Addf(at.At(key), "%s must be more than zero; remove it for the default, %v", key, fallback)
	}
	*value = fallback
}
