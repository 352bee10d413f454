// Package manual holds the tests of the Markdown pages as a whole. It has no
// code, reads only the checkout, and guarantees that no relative link is broken.
package manual
