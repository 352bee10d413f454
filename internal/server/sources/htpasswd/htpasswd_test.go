package htpasswd

import (
	"strings"
	"testing"

	"golang.org/x/crypto/bcrypt"
	"golang.org/x/text/encoding/unicode"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

// apr1OldSecret is from `openssl passwd -apr1 old-secret`.
const apr1OldSecret = "$apr1$r31EXlqY$XK6Jsbrk3oVg2JGWj13140"

func hash(password string) string {
	return string(authtest.Must(bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)))
}

func passwordFiles() map[string]string {
	apache := strings.Replace(hash("secret"), "$2a$", "$2y$", 1)
	plain := "zoë:" + apache + "\nold:" + apr1OldSecret + "\n"
	return map[string]string{
		"plain":             plain,
		"a byte-order mark": "\ufeff" + plain,
		"CRLF":              strings.ReplaceAll(plain, "\n", "\r\n"),
		"UTF-16":            authtest.Must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(plain)),
		"comments":          "# people\n\n#gone:" + apache + "\nzoë:" + apache + ":Zoë: team a\nold:" + apr1OldSecret + " # until June",
		"spaces":            "  zoë: " + apache + " \t\nold :" + apr1OldSecret + " ",
		"a line twice":      plain + plain,
	}
}

func TestPasswordFilesAreReadAsPeopleSaveThem(t *testing.T) {
	for name, text := range passwordFiles() {
		f, skipped, err := Parse("htpasswd", []byte(text))
		if err != nil || len(skipped) > 0 {
			t.Errorf("%s: %v, %v", name, err, skipped)
		} else if len(f.entries) != 2 || !f.Matches("zoë", "secret") || !f.Matches("old", "old-secret") ||
			f.Matches("zoë", "old-secret") || f.Matches("old", "secret") || f.Matches("gone", "secret") {
			t.Errorf("%s was misread", name)
		}
	}
}

func TestOtherHashesAreNamedAndAdmitNobody(t *testing.T) {
	for line, want := range map[string]string{
		"bob:{SHA}s3cret":      "SHA-1",
		"bob:$6$s3cret$abc":    "SHA-512",
		"bob:$1$s3cret$abc":    "MD5-crypt",
		"bob:s3cret7890123":    "DES",
		"bob:s3cret":           "plaintext",
		"bob:$2y$05$s3cret":    "cut short",
		"bob:$$apr1$$s3cret$$": "doubled",
		"bob:":                 "no hash",
		"s3cret":               "no colon",
		":" + apr1OldSecret:    "empty",
		"old:" + hash("other"): "earlier line",
		"bob:$5$rounds=999999999$s3cret$" + strings.Repeat("a", 43): "rounds",
		"bob:" + strings.Replace(hash("x"), "$04$", "$31$", 1):      "cost",
	} {
		f, skipped, err := Parse("htpasswd", []byte("old:"+apr1OldSecret+"\n"+line))
		if err != nil || len(f.entries) != 1 || !f.Matches("old", "old-secret") || strings.Contains(skipped.Error(), "s3cret") {
			t.Errorf("%q gave %v, %v", line, skipped, err)
		}
		authtest.Contains(t, skipped.Error(), "htpasswd:2: ", want)
	}
}

func TestFileWithoutAUsablePasswordIsRefused(t *testing.T) {
	if _, _, err := Parse("htpasswd", []byte("s3cret,ci,1\nbob:{SHA}s3cret")); err == nil {
		t.Error("the file was accepted")
	}
}

// countedHash matches nothing, and counts its uses.
type countedHash struct{ total int }

func (h *countedHash) MatchesPassword(string) bool {
	h.total++
	return false
}

func TestUnknownUserTakesAsLongAsAnyKnownOne(t *testing.T) {
	costly := string(authtest.Must(bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost+1)))
	sha := "$5$salt$" + strings.Repeat("a", 43)
	passwords, _, err := Parse("htpasswd", []byte("a:"+hash("x")+"\nb:"+hash("y")+"\nc:"+costly+"\nd:"+apr1OldSecret+"\ne:"+sha))
	if err != nil {
		t.Fatal(err)
	}
	hashes := map[hashCost]*countedHash{{"md5", 0}: {}, {"5", defaultRounds}: {}, {"bcrypt", bcrypt.MinCost}: {}, {"bcrypt", bcrypt.MinCost + 1}: {}}
	for _, entry := range passwords.entries {
		entry.Hash = hashes[entry.cost]
	}
	for i, user := range []string{"a", "b", "c", "d", "e", "nobody"} {
		passwords.Matches(user, "guess")
		for cost, h := range hashes {
			if h.total != i+1 {
				t.Errorf("after user %s, %d hashes of cost %v", user, h.total, cost)
			}
		}
	}
}

func FuzzHtpasswd(f *testing.F) {
	for _, text := range passwordFiles() {
		f.Add(text)
	}
	f.Add("bob:\nbob:{PLAIN}guess\nbob:guess")
	f.Fuzz(func(t *testing.T, text string) {
		passwords, _, err := Parse("htpasswd", []byte(text))
		if err != nil {
			authtest.Contains(t, err.Error(), "htpasswd:")
			return
		}
		for user, entry := range passwords.entries {
			if err := authn.CheckName(user); err != nil || passwords.decoys[entry.cost] == nil {
				t.Errorf("user %q: %v, or it has no decoy", user, err)
			}
			if entry.cost.work <= 4 && entry.Hash.MatchesPassword("guess") {
				t.Errorf("user %q takes a password that nobody set", user)
			}
		}
	})
}
