package testbed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	utilexec "k8s.io/utils/exec"
)

// EchoPort is the port of every [Pod] that port-forward can reach. It sends back what it receives.
const EchoPort = 7

// A Pod has one container that behaves like cat: what is sent by attach comes
// back, and appears in its log. Exec runs commands on this machine, in Dir.
type Pod struct {
	Namespace, Name, Dir string

	streams atomic.Int64

	mu    sync.Mutex
	log   []byte
	grown chan struct{}
}

// RunPod creates a Running pod in a namespace that exists.
func (n *Node) RunPod(namespace, name string) (*Pod, error) {
	p := &Pod{Namespace: namespace, Name: name, Dir: filepath.Join(n.cluster.dir, "pods", namespace, name), grown: make(chan struct{})}
	if err := os.MkdirAll(p.Dir, 0o700); err != nil {
		return nil, err
	}
	n.mu.Lock()
	n.pods[namespace+"/"+name] = p
	n.mu.Unlock()

	ctx, core := context.Background(), n.cluster.Client.CoreV1()
	// Admission wants this account, and its controller may be behind.
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	if _, err := core.ServiceAccounts(namespace).Create(ctx, account, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, err
	}
	pod, err := core.Pods(namespace).Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PodSpec{
			NodeName:   n.Name,
			Containers: []corev1.Container{{Name: "main", Image: "cat", Stdin: true}},
			// No kubelet confirms a graceful deletion.
			TerminationGracePeriodSeconds: new(int64),
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	pod.Status.Phase = corev1.PodRunning
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: "main", Image: "cat", Ready: true,
		State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}},
	}}
	return p, errorOf(core.Pods(namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{}))
}

// Pod runs a pod of a new name for a test.
func (b *Bed) Pod(t testing.TB, namespace string) *Pod {
	t.Helper()
	pod, err := b.Node.RunPod(namespace, Name("pod"))
	Check(t, err)
	return pod
}

// Streams counts the logs, execs, attaches and port-forwards open at the node.
// The apiserver keeps a silent WebSocket exec or attach open after its caller has gone.
func (p *Pod) Streams() int { return int(p.streams.Load()) }

// Print adds a line to the pod's log.
func (p *Pod) Print(line string) { _, _ = p.Write([]byte(line + "\n")) }

// Write adds to the pod's log.
func (p *Pod) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.log = append(p.log, b...)
	close(p.grown)
	p.grown = make(chan struct{})
	return len(b), nil
}

func (p *Pod) logFrom(offset int) (log []byte, grown <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log[offset:], p.grown
}

// follow copies the log to w as it grows. Once last is closed it copies the rest and returns.
func (p *Pod) follow(ctx context.Context, w io.Writer, offset int, last <-chan struct{}) error {
	for ending := false; ; {
		log, grown := p.logFrom(offset)
		offset += len(log)
		if len(log) > 0 {
			if _, err := w.Write(log); err != nil {
				return err
			}
		}
		if ending {
			return nil
		}
		select {
		case <-grown:
		case <-last:
			ending = true
		case <-ctx.Done():
			return nil
		}
	}
}

// container is a Pod as the streaming library calls it.
type container struct{ pod *Pod }

func (c container) ExecInContainer(ctx context.Context, _, _, _ string, args []string, in io.Reader, stdout, stderr io.WriteCloser,
	_ bool, sizes <-chan remotecommand.TerminalSize, _ time.Duration) error {
	ignoreSizes(sizes)
	if len(args) == 0 {
		return errors.New("no command")
	}
	cmd := command(args[0], nil, args[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.pod.Dir, stdout, stderr
	// With cmd.Stdin, a command's end would wait for the caller to close its input.
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	process, err := StartProcess(cmd)
	if err != nil {
		return err
	}
	go func() {
		defer stdin.Close()
		if in != nil {
			_, _ = io.Copy(stdin, in)
		}
	}()
	defer context.AfterFunc(ctx, process.Kill)()
	<-process.Done()
	if exit, ok := errors.AsType[*exec.ExitError](process.err); ok {
		return utilexec.CodeExitError{Err: exit, Code: exit.ExitCode()}
	}
	return process.err
}

func (c container) AttachContainer(ctx context.Context, _, _, _ string, in io.Reader, stdout, _ io.WriteCloser,
	_ bool, sizes <-chan remotecommand.TerminalSize) error {
	ignoreSizes(sizes)
	earlier, _ := c.pod.logFrom(0)
	inputEnded := make(chan struct{})
	if in != nil {
		go func() {
			defer close(inputEnded)
			_, _ = io.Copy(c.pod, in)
		}()
	}
	out := io.Discard
	if stdout != nil {
		out = stdout
	}
	return c.pod.follow(ctx, out, len(earlier), inputEnded)
}

// ignoreSizes keeps a terminal's resizes from blocking the input behind them.
func ignoreSizes(sizes <-chan remotecommand.TerminalSize) {
	if sizes == nil {
		return
	}
	go func() {
		for range sizes {
		}
	}()
}

func (container) PortForward(_ context.Context, _, _ string, port int32, stream io.ReadWriteCloser) error {
	defer stream.Close()
	if port != EchoPort {
		return fmt.Errorf("nothing listens on port %d; use %d", port, EchoPort)
	}
	return errorOf(io.Copy(stream, stream))
}
