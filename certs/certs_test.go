package certs_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/certs"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/testkit/certtest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStorage(t *testing.T) certs.Storage {
	dir, err := state.OpenDir(t.TempDir())
	check(t, err)
	return dir
}

func run(t *testing.T, source certs.Source) {
	var running sync.WaitGroup
	running.Go(func() {
		if err := source.Run(t.Context()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
}

// servedAfter advances a bubble's clock and returns what a client without SNI gets.
func servedAfter(t *testing.T, source certs.Source, delay time.Duration) *tls.Certificate {
	t.Helper()
	time.Sleep(delay)
	synctest.Wait()
	pair, err := source.GetCertificate(&tls.ClientHelloInfo{})
	check(t, err)
	if !pair.Leaf.NotAfter.Equal(source.NotAfter()) {
		t.Errorf("NotAfter is %v for a certificate that ends at %v", source.NotAfter(), pair.Leaf.NotAfter)
	}
	return pair
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestFilesKeepTheLastGoodPair(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, dir := certtest.NewCA(t), t.TempDir()
		certFile, keyFile := filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")
		first, second := ca.Issue(t, "first"), ca.Issue(t, "second")
		expired, early := ca.IssueBetween(t, "expired", -time.Hour, -time.Minute), ca.IssueBetween(t, "early", time.Minute, time.Hour)
		certtest.Write(t, certFile, first.Cert)
		certtest.Write(t, keyFile, first.Key)
		log := make(logLines, 100)
		files, err := certs.OpenFiles(certFile, keyFile, slog.New(slog.NewTextHandler(log, nil)))
		check(t, err)
		run(t, files)

		for _, step := range []struct {
			cert, key   []byte
			served, log string
		}{
			{second.Cert, first.Key, "first", "does not match"},
			{nil, second.Key, "first", "no PEM block"},
			{slices.Concat(second.Cert, ca.Cert[:200]), second.Key, "first", "cut short"},
			{slices.Concat(second.Cert, ca.Cert), second.Key, "second", "reloaded"},
			{expired.Cert, expired.Key, "second", "is valid only"},
			{early.Cert, early.Key, "second", "is valid only"},
		} {
			certtest.Write(t, certFile, step.cert)
			certtest.Write(t, keyFile, step.key)
			name := servedAfter(t, files, 5*time.Second).Leaf.Subject.CommonName
			if len(log) != 1 {
				t.Fatalf("logged %d lines, want one with %q", len(log), step.log)
			}
			if line := <-log; name != step.served || !strings.Contains(line, step.log) {
				t.Errorf("serves %s and logged %q; want %s and %q", name, line, step.served, step.log)
			}
		}
		if name := servedAfter(t, files, time.Minute).Leaf.Subject.CommonName; name != "early" {
			t.Errorf("serves %s after the new certificate became valid", name)
		}
	})
}

func TestFilesFollowAKubernetesVolume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, dir := certtest.NewCA(t), t.TempDir()
		project := func(name string) {
			pair := ca.Issue(t, name)
			check(t, os.Mkdir(filepath.Join(dir, name), 0o700))
			certtest.Write(t, filepath.Join(dir, name, "both.pem"), slices.Concat(pair.Key, pair.Cert, ca.Cert))
			check(t, os.Symlink(name, filepath.Join(dir, "..data_tmp")))
			check(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
		}
		project("first")
		check(t, os.Symlink("..data/both.pem", filepath.Join(dir, "both.pem")))
		files, err := certs.OpenFiles(filepath.Join(dir, "both.pem"), "", nil)
		check(t, err)
		run(t, files)
		project("second")
		if pair := servedAfter(t, files, 2*time.Second); pair.Leaf.Subject.CommonName != "second" || len(pair.Certificate) != 2 {
			t.Errorf("serves %s in a chain of %d", pair.Leaf.Subject, len(pair.Certificate))
		}
	})
}

func TestReadPoolRefusesAFileWithoutCertificates(t *testing.T) {
	ca, path := certtest.NewCA(t), filepath.Join(t.TempDir(), "ca.crt")
	certtest.Write(t, path, ca.Cert)
	if pool, err := certs.ReadPool(path); err != nil || !pool.Equal(ca.Pool()) {
		t.Errorf("got %v, %v", pool, err)
	}
	certtest.Write(t, path, ca.Key)
	if _, err := certs.ReadPool(path); err == nil || !strings.Contains(err.Error(), path+": there is no certificate") {
		t.Errorf("got %v", err)
	}
}

func TestRacingReplicasShareOneCAOfEachName(t *testing.T) {
	storage := newStorage(t)
	pins := make([]string, 8)
	var replicas sync.WaitGroup
	for i := range pins {
		replicas.Go(func() {
			ca, err := certs.OpenCA(t.Context(), storage, []string{"serving", "clients"}[i%2])
			if err != nil {
				t.Error(err)
				return
			}
			pins[i] = ca.Pin()
		})
	}
	replicas.Wait()
	if pins[0] == pins[1] || !slices.Equal(pins, slices.Repeat(pins[:2], 4)) {
		t.Errorf("got the CAs %q", pins)
	}
}

func TestADamagedCAIsNotReplaced(t *testing.T) {
	storage := newStorage(t)
	check(t, storage.Put(t.Context(), "ca/serving", []byte("rubbish")))
	if _, err := certs.OpenCA(t.Context(), storage, "serving"); err == nil || !strings.Contains(err.Error(), "restore ca/serving") {
		t.Errorf("got %v", err)
	}
}

func TestIssuedCertificatesRenewThemselves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, err := certs.OpenCA(t.Context(), newStorage(t), "serving")
		check(t, err)
		names := []string{"k8s.example.com", "127.0.0.1", "::1"}
		source, err := ca.Serving(names, time.Hour, nil)
		check(t, err)
		run(t, source)
		serials := map[string]bool{}
		for range 30 {
			pair := servedAfter(t, source, 6*time.Minute)
			serials[pair.Leaf.SerialNumber.String()] = true
			for _, name := range names {
				_, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: ca.Pool(), DNSName: name, CurrentTime: time.Now().Add(25 * time.Minute)})
				check(t, err)
			}
			root, err := x509.ParseCertificate(pair.Certificate[1])
			check(t, err)
			spki, err := x509.MarshalPKIXPublicKey(root.PublicKey)
			check(t, err)
			if pin := fmt.Sprintf("sha256:%x", sha256.Sum256(spki)); pin != ca.Pin() {
				t.Fatalf("the chain ends with %s, not %s", pin, ca.Pin())
			}
		}
		if len(serials) > 7 {
			t.Errorf("%d certificates in three lifetimes", len(serials))
		}
	})
}

func TestClientCertificatesAreForClientsOnly(t *testing.T) {
	ca, err := certs.OpenCA(t.Context(), newStorage(t), "clients")
	check(t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	issued, err := ca.IssueClient(key.Public(), pkix.Name{CommonName: "agent"}, []*url.URL{{Scheme: "urn", Opaque: "id:1"}}, time.Hour)
	check(t, err)
	block, _ := pem.Decode(issued)
	leaf, err := x509.ParseCertificate(block.Bytes)
	check(t, err)
	if leaf.Subject.CommonName != "agent" || leaf.URIs[0].String() != "urn:id:1" || leaf.IsCA || time.Until(leaf.NotAfter) > time.Hour {
		t.Errorf("issued %v %v until %v", leaf.Subject, leaf.URIs, leaf.NotAfter)
	}
	for usage, allowed := range map[x509.ExtKeyUsage]bool{x509.ExtKeyUsageClientAuth: true, x509.ExtKeyUsageServerAuth: false} {
		if _, err := leaf.Verify(x509.VerifyOptions{Roots: ca.Pool(), KeyUsages: []x509.ExtKeyUsage{usage}}); (err == nil) != allowed {
			t.Errorf("usage %v: %v", usage, err)
		}
	}
	weak, err := ecdsa.GenerateKey(elliptic.P224(), rand.Reader)
	check(t, err)
	if _, err := ca.IssueClient(weak.Public(), pkix.Name{}, nil, time.Hour); err == nil {
		t.Error("certified a P-224 key")
	}
}

func TestAnACMEDirectoryMayNameAUser(t *testing.T) {
	_, err := certs.NewACME(certs.ACMEOptions{
		Directory: "https://user@127.0.0.1/dir", Names: []string{"k8s.example.com"}, TLSListen: "127.0.0.1:0", Storage: newStorage(t),
	})
	check(t, err)
}

func TestACMEOptionsAreChecked(t *testing.T) {
	for want, spoil := range map[string]func(*certs.ACMEOptions){
		"not an https://":   func(o *certs.ACMEOptions) { o.Directory = "http://127.0.0.1/dir" },
		"the CA publishes":  func(o *certs.ACMEOptions) { o.Directory = "" },
		"has no name":       func(o *certs.ACMEOptions) { o.Names = nil },
		"DNS challenge":     func(o *certs.ACMEOptions) { o.Names = []string{"*.example.com"} },
		"needs a key ID":    func(o *certs.ACMEOptions) { o.MACKey = "czNjcmV0" },
		"base64 MAC key":    func(o *certs.ACMEOptions) { o.KeyID, o.MACKey = "id", "not base64!" },
		"open TLS listener": func(o *certs.ACMEOptions) { o.TLSListen = "" },
	} {
		options := certs.ACMEOptions{Directory: "https://127.0.0.1/dir", Names: []string{"k8s.example.com"}, TLSListen: "127.0.0.1:0", Storage: newStorage(t)}
		spoil(&options)
		source, err := certs.NewACME(options)
		if err == nil {
			err = source.Run(t.Context())
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
