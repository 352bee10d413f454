package login

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	krbclient "github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/spnego"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/printable"
)

const fileCacheRemedy = "set KRB5CCNAME to FILE: and a path, and run kinit"

// negotiate turns the user's ticket cache into a credential for one service (RFC 4559).
func negotiate(spn string) (client.Credential, error) {
	path, err := ticketCachePath(os.Getenv("KRB5CCNAME"))
	if err != nil {
		return client.Credential{}, err
	}
	tickets, err := loadTickets(path)
	if err != nil {
		return client.Credential{}, err
	}
	config, err := kerberosConfig()
	if err != nil {
		return client.Credential{}, err
	}
	config.LibDefaults.DefaultRealm = cmp.Or(config.LibDefaults.DefaultRealm, tickets.GetClientRealm())
	kerberos, err := krbclient.NewFromCCache(tickets, config, krbclient.DisablePAFXFAST(true))
	if err != nil {
		return client.Credential{}, fmt.Errorf("use the Kerberos tickets in %s: %w; run kinit", path, err)
	}
	token, err := spnego.SPNEGOClient(kerberos, spn).InitSecContext()
	if err != nil {
		return client.Credential{}, fmt.Errorf("get a Kerberos ticket for %s: %s; run kinit, or name the gateway's principal with --spn", spn, printable.Line(err.Error()))
	}
	encoded, err := token.Marshal()
	if err != nil {
		return client.Credential{}, fmt.Errorf("encode the Kerberos ticket: %w", err)
	}
	return client.Credential{Authorization: "Negotiate " + base64.StdEncoding.EncodeToString(encoded)}, nil
}

// ticketCachePath resolves KRB5CCNAME. Caches that a kernel or a daemon keeps
// need the system's C libraries, which a static binary does not have.
func ticketCachePath(name string) (string, error) {
	kind, rest, typed := strings.Cut(name, ":")
	switch {
	case name == "" && runtime.GOOS == "windows":
		return "", errors.New("the tickets of a Windows logon cannot be read; with MIT Kerberos, " + fileCacheRemedy)
	case name == "":
		return "/tmp/krb5cc_" + strconv.Itoa(os.Getuid()), nil
	case !typed || filepath.IsAbs(name):
		return name, nil
	case kind == "FILE":
		return rest, nil
	case kind == "DIR" && strings.HasPrefix(rest, ":"):
		return rest[1:], nil
	case kind == "DIR":
		primary, err := os.ReadFile(filepath.Join(rest, "primary"))
		if err != nil {
			return "", fmt.Errorf("find the Kerberos tickets: %w; run kinit", err)
		}
		return filepath.Join(rest, strings.TrimSpace(string(primary))), nil
	}
	return "", fmt.Errorf("a Kerberos cache of type %s cannot be read; %s", kind, fileCacheRemedy)
}

func loadTickets(path string) (tickets *credentials.CCache, err error) {
	// The library indexes past the end of a short file.
	defer func() {
		if recover() != nil {
			err = fmt.Errorf("%s is not a Kerberos ticket cache; run kinit", path)
		}
	}()
	tickets, err = credentials.LoadCCache(path)
	if err != nil {
		return nil, fmt.Errorf("read the Kerberos tickets: %w; run kinit, or if klist shows a cache that is not a file, %s", err, fileCacheRemedy)
	}
	if !slices.ContainsFunc(tickets.GetEntries(), func(ticket *credentials.Credential) bool { return time.Now().Before(ticket.EndTime) }) {
		return nil, fmt.Errorf("%s holds no Kerberos ticket that is still valid; run kinit", path)
	}
	return tickets, nil
}
