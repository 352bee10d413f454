package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"gatehouse.dev/gatehouse/test/testbed"
)

const (
	maxSoak = 10 * time.Minute
	// tolerance is how far the last quarter of a soak may lie above the second.
	tolerance = 1.15
)

// soak runs every kind of request with reloads, and fails if memory, goroutines
// or descriptors keep rising after the first quarter.
func soak(ctx context.Context, bed *testbed.Bed, duration time.Duration) error {
	if duration < time.Minute || duration > maxSoak {
		return fmt.Errorf("a soak takes between 1m and %s", maxSoak)
	}
	documents := func(round int) string {
		return tenant("t0", "edit", 5000+round, "t0-0", "t0-1", "t0-2") + tenant(fmt.Sprint("passing", round), "view", 1, "t0-0")
	}
	g, r, err := startGatehouse(bed, nil, documents(0))
	if err != nil {
		return err
	}
	defer r.close()
	work, err := soakWork(bed, g, documents)
	if err != nil {
		return err
	}

	group, failed := errgroup.WithContext(ctx)
	running, stop := context.WithTimeout(failed, duration)
	defer stop()
	var done atomic.Int64
	for name, w := range work {
		group.Go(func() error {
			for round := 1; running.Err() == nil; round++ {
				if err := w.step(failed, round); err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
				done.Add(1)
				time.Sleep(w.pause)
			}
			return nil
		})
	}
	gauges := []string{"process_resident_memory_bytes", "go_goroutines", "process_open_fds"}
	seen := map[string][]float64{}
	group.Go(func() error {
		for ; running.Err() == nil; time.Sleep(2 * time.Second) {
			for _, gauge := range gauges {
				value, err := g.Metric(gauge)
				if err != nil {
					return err
				}
				seen[gauge] = append(seen[gauge], value)
			}
		}
		return nil
	})
	if err := errors.Join(group.Wait(), ctx.Err()); err != nil {
		return err
	}

	fmt.Printf("%d steps in %s. Medians of each quarter:\n", done.Load(), duration)
	for _, gauge := range gauges {
		values := seen[gauge]
		var quarters [4]float64
		for i := range quarters {
			quarters[i] = quantile(values[i*len(values)/4:(i+1)*len(values)/4], 0.5)
		}
		fmt.Printf("  %-30s %.0f\n", gauge, quarters)
		// The slack of 5 is for small counts, which vary with what is in flight.
		if quarters[3] > tolerance*quarters[1]+5 {
			err = errors.Join(err, fmt.Errorf("%s keeps rising", gauge))
		}
	}
	return err
}

type worker struct {
	pause time.Duration
	step  func(ctx context.Context, round int) error
}

func soakWork(bed *testbed.Bed, g *testbed.Gatehouse, documents func(int) string) (map[string]worker, error) {
	token := bed.Provider.Token("alice", "t0")
	typed, err := kubernetes.NewForConfig(g.Config(token))
	if err != nil {
		return nil, err
	}
	kubectl, err := testbed.NewKubectl(g.Dir, g.Config(token))
	if err != nil {
		return nil, err
	}
	if _, err := bed.Node.RunPod("t0-0", "shell"); err != nil {
		return nil, err
	}
	alice, secrets := &client{bed.CA.Transport(), g.URL, bearer(token)}, typed.CoreV1().Secrets("t0-1")
	const fast = 20 * time.Millisecond
	return map[string]worker{
		"get": {2 * time.Millisecond, func(ctx context.Context, _ int) error {
			_, err := alice.get(ctx, "/api/v1/namespaces/t0-0/pods/shell")
			return err
		}},
		"merged list": {fast, func(ctx context.Context, _ int) error {
			_, err := typed.CoreV1().ServiceAccounts("").List(ctx, metav1.ListOptions{Limit: 2})
			return err
		}},
		"merged watch": {fast, func(ctx context.Context, _ int) error {
			response, err := alice.open(ctx, "/api/v1/secrets?watch=true")
			if err != nil {
				return err
			}
			defer time.AfterFunc(time.Second, func() { response.Body.Close() }).Stop()
			_, _ = io.Copy(io.Discard, response.Body) // it ends when the timer hangs up
			return response.Body.Close()
		}},
		"checked write": {fast, func(ctx context.Context, _ int) error {
			secret, err := secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{GenerateName: "soak-"}}, metav1.CreateOptions{})
			if err != nil {
				return err
			}
			return secrets.Delete(ctx, secret.Name, metav1.DeleteOptions{})
		}},
		"denial": {fast, func(ctx context.Context, round int) error {
			if _, err := typed.CoreV1().Pods(fmt.Sprint("other-", round)).List(ctx, metav1.ListOptions{}); !apierrors.IsForbidden(err) {
				return errors.Join(fmt.Errorf("want %d", http.StatusForbidden), err)
			}
			return nil
		}},
		"new caller": {25 * fast, func(ctx context.Context, round int) error {
			newcomer := &client{bed.CA.Transport(), g.URL, bearer(bed.Provider.Token(fmt.Sprint("user", round), "t0"))}
			defer newcomer.transport.CloseIdleConnections()
			_, err := newcomer.get(ctx, "/api/v1/namespaces")
			return err
		}},
		"exec": {time.Second, func(context.Context, int) error {
			return kubectl.Run("-n", "t0-0", "exec", "shell", "--", "echo", "soak").Err()
		}},
		"reload": {3 * time.Second, func(_ context.Context, round int) error { return g.Reload(documents(round)) }},
	}, nil
}
