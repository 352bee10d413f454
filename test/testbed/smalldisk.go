package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// StartOnSmallDisk starts Gatehouse with a file system of 256 KiB at dir. That
// takes a mount namespace, so it returns the path by which the test reaches it.
func (g *Gatehouse) StartOnSmallDisk(t testing.TB, dir string) string {
	t.Helper()
	unshare, private := Need(t, "unshare", "util-linux"), []string{"--user", "--map-root-user", "--mount"}
	if err := Run(exec.Command(unshare, append(private, "true")...)).Err(); err != nil {
		skipOutsideCI(t, "this test needs user and mount namespaces: "+err.Error())
	}
	Check(t, os.MkdirAll(dir, 0o700))
	const mount = `mount -n -t tmpfs -o size=256k tmpfs "$0" && exec "$@"`
	serve := g.Serve()
	wrapped := exec.Command(unshare, append(append(private, "sh", "-c", mount, dir, serve.Path), serve.Args[1:]...)...)
	wrapped.Dir, wrapped.Env = serve.Dir, serve.Environ()
	Check(t, g.StartCommand(wrapped))
	return fmt.Sprintf("/proc/%d/root%s", g.PID(), dir)
}
