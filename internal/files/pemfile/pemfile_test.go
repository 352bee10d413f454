package pemfile

import (
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/internal/testkit/certtest"
)

func TestEveryWayOfSavingGivesTheSameBlocks(t *testing.T) {
	first, second := string(certtest.NewCA(t).Cert), string(certtest.NewCA(t).Cert)
	both := first + second
	for name, saved := range map[string]string{
		"CRLF and a mark":        "\ufeff" + strings.ReplaceAll(both, "\n", "\r\n"),
		"UTF-16":                 "\xff\xfe" + strings.Join(strings.Split(both, ""), "\x00") + "\x00",
		"indented":               "  " + strings.ReplaceAll(both, "\n", " \n\t"),
		"double spaced":          strings.ReplaceAll(both, "\n", "\n\n"),
		"joined without newline": strings.TrimSpace(first) + strings.TrimSpace(second),
		"joined with marks":      "\ufeff" + strings.TrimSpace(first) + "\ufeff" + second,
		"text between":           "Bag Attributes\n  name: a\n" + first + "subject=CN = b\n" + second,
		"one commented out":      "# " + strings.ReplaceAll(first, "\n", "\n# ") + "\n" + both,
	} {
		if got, err := Normalize([]byte(saved)); err != nil || string(got) != both {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestABundleCutInsideABlockIsRefused(t *testing.T) {
	first, second := string(certtest.NewCA(t).Cert), string(certtest.NewCA(t).Cert)
	for length := len("-----BEGIN"); length < len(second)-1; length++ {
		if _, err := Normalize([]byte(first + second[:length])); err == nil {
			t.Fatalf("accepted a second block of %d bytes out of %d", length, len(second))
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	ca := certtest.NewCA(t)
	pair, other := ca.Issue(t, "a"), ca.Issue(t, "b")
	for want, files := range map[string][2]string{
		"no PEM block":       {"", ""},
		"binary DER":         {string(pair.TLS.Certificate[0]), ""},
		"damaged":            {strings.Replace(string(pair.Cert), "MII", "M!I", 1) + string(ca.Cert), ""},
		"is encrypted":       {string(pair.Cert), strings.ReplaceAll(string(pair.Key), "EC PRIVATE", "ENCRYPTED PRIVATE")},
		"no certificate":     {string(pair.Key), string(pair.Cert)},
		"no private key":     {string(pair.Cert), string(pair.Cert)},
		"does not match":     {string(pair.Cert), string(other.Key)},
		"2 cannot be parsed": {string(pair.Cert) + strings.ReplaceAll(string(pair.Key), "EC PRIVATE KEY", "CERTIFICATE"), string(pair.Key)},
	} {
		chain, err := Normalize([]byte(files[0]))
		var key []byte
		if err == nil {
			key, err = Normalize([]byte(files[1]))
		}
		if err == nil {
			_, err = KeyPair(chain, key)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestARootThatCannotBeParsedIsLeftOutOfAPool(t *testing.T) {
	ca := certtest.NewCA(t)
	odd := strings.ReplaceAll(string(ca.Key), "EC PRIVATE KEY", "CERTIFICATE")
	pool, err := Pool([]byte(odd + string(ca.Cert)))
	if err != nil || !pool.Equal(ca.Pool()) {
		t.Errorf("the pool does not hold the good root alone: %v", err)
	}
	if _, err := Pool([]byte(odd)); err == nil || !strings.Contains(err.Error(), "cannot be parsed") {
		t.Errorf("a bundle without a usable root gives %v", err)
	}
}
