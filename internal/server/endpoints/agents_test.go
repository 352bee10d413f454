package endpoints

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state/credentials"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/sourcetest"
)

func TestEveryReplicaReportsWhenAnAgentsCredentialEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := sourcetest.NewStore(t)
		issuing, other := start(t, store), start(t, store)
		series := func(user string) string {
			return fmt.Sprintf("gatehouse_enrollment_expiry_timestamp_seconds{user=%q}", user)
		}
		enroll := func(user string) (credentials.Token, string) {
			join, token := issuing.Create(credentials.Join, user)
			credential := issuing.obtain(authtest.Request(join), protocol.EnrollPath, "{}")
			time.Sleep(10 * time.Second)
			credential = issuing.obtain(credential, protocol.RenewPath, "{}")
			end := authtest.Accepts(t, issuing, credential, "gatehouse:"+user).Expires
			time.Sleep(time.Second)
			return token, fmt.Sprintln(series(user), float64(end.Unix()))
		}
		wantAbsent := func(user string) {
			t.Helper()
			if strings.Contains(other.MetricsText(), series(user)) {
				t.Errorf("%s is reported", user)
			}
		}

		_, first := enroll("alpha")
		replacement, second := enroll("alpha")
		_, beta := enroll("beta")
		issuing.Create(credentials.Join, "waiting")
		restarted := start(t, store)
		synctest.Wait()
		for _, r := range []*replica{issuing, other, restarted} {
			authtest.Contains(t, r.MetricsText(), second, beta, "gatehouse_enrollment_lifetime_seconds 30\n")
		}
		wantAbsent("waiting")
		issuing.stop()
		restarted.stop()

		other.Revoke(credentials.Revocation{TokenID: replacement.ID})
		other.Revoke(credentials.Revocation{Source: "gatehouse", User: "beta"})
		wantAbsent("beta")
		time.Sleep(time.Minute)
		authtest.Contains(t, other.MetricsText(), first) // lapsed, and still to be alerted on
		other.stop()
		time.Sleep(24 * time.Hour)
		wantAbsent("alpha")
	})
}
