package testbed

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
)

const (
	kubeletClientUser = "kube-apiserver-kubelet-client"
	streamIdleTimeout = 4 * time.Hour // the kubelet's default
)

// A Node is the streaming side of a kubelet, so that the real apiserver relays
// exec, attach, logs and port-forward. It serves the pods of [Node.RunPod].
type Node struct {
	Name string

	cluster *Cluster
	stop    func()

	mu   sync.Mutex
	pods map[string]*Pod
}

// StartNode serves the kubelet's routes and registers them as a Node.
func StartNode(c *Cluster) (*Node, error) {
	addr, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	n := &Node{Name: Name("node"), cluster: c, pods: map[string]*Pod{}}
	mux := http.NewServeMux()
	mux.Handle("/containerLogs/{namespace}/{pod}/{container}", n.route(serveLogs))
	mux.Handle("/exec/{namespace}/{pod}/{container}", n.route(serveExec))
	mux.Handle("/attach/{namespace}/{pod}/{container}", n.route(serveAttach))
	mux.Handle("/portForward/{namespace}/{pod}", n.route(servePortForward))
	n.stop, err = serveTLS(addr, c.CA.mutualTLS(), mux)
	if err != nil {
		return nil, err
	}
	_, err = c.Client.CoreV1().Nodes().Create(context.Background(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name},
		Status: corev1.NodeStatus{
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(netip.MustParseAddrPort(addr).Port())}},
			Conditions:      []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		n.stop()
		return nil, fmt.Errorf("register the node: %w", err)
	}
	return n, nil
}

// Close ends the node's streams and commands.
func (n *Node) Close() { n.stop() }

func (n *Node) route(serve func(http.ResponseWriter, *http.Request, *Pod)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.TLS.PeerCertificates[0].Subject.CommonName != kubeletClientUser {
			http.Error(w, "only the apiserver may call the node", http.StatusForbidden)
			return
		}
		n.mu.Lock()
		pod := n.pods[r.PathValue("namespace")+"/"+r.PathValue("pod")]
		n.mu.Unlock()
		if pod == nil {
			http.Error(w, "the node runs only the pods of RunPod", http.StatusNotFound)
			return
		}
		pod.streams.Add(1)
		defer pod.streams.Add(-1)
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		serve(hangUpWriter{w, cancel}, r.WithContext(ctx), pod)
	})
}

func serveLogs(w http.ResponseWriter, r *http.Request, pod *Pod) {
	if r.FormValue("follow") != "true" {
		log, _ := pod.logFrom(0)
		_, _ = w.Write(log)
		return
	}
	flusher := flushWriter{w}
	if _, err := flusher.Write(nil); err == nil {
		_ = pod.follow(r.Context(), flusher, 0, nil)
	}
}

func serveExec(w http.ResponseWriter, r *http.Request, pod *Pod) {
	options, err := remotecommand.NewOptions(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	remotecommand.ServeExec(w, r, container{pod}, pod.Name, "", "", r.URL.Query()["command"], options,
		streamIdleTimeout, Patience, remotecommand.SupportedStreamingProtocols)
}

func serveAttach(w http.ResponseWriter, r *http.Request, pod *Pod) {
	options, err := remotecommand.NewOptions(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	remotecommand.ServeAttach(w, r, container{pod}, pod.Name, "", "", options,
		streamIdleTimeout, Patience, remotecommand.SupportedStreamingProtocols)
}

func servePortForward(w http.ResponseWriter, r *http.Request, pod *Pod) {
	options, err := portforward.NewV4Options(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	portforward.ServePortForward(w, r, container{pod}, pod.Name, "", options,
		streamIdleTimeout, Patience, portforward.SupportedProtocols)
}

// hangUpWriter cancels a request when the peer of its upgraded connection
// leaves, which net/http stops watching for once it is hijacked.
type hangUpWriter struct {
	http.ResponseWriter
	cancel context.CancelFunc
}

func (w hangUpWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w hangUpWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	return conn, bufio.NewReadWriter(bufio.NewReader(hangUpReader{rw.Reader, w.cancel}), rw.Writer), nil
}

type hangUpReader struct {
	io.Reader
	cancel context.CancelFunc
}

func (r hangUpReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil {
		r.cancel()
	}
	return n, err
}

type flushWriter struct{ w http.ResponseWriter }

func (f flushWriter) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}
