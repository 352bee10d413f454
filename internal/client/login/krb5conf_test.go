package login

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestKerberosConfigurationsThatKinitReadsAreRead(t *testing.T) {
	const realm = "[realms]\n EXAMPLE.COM = {\n  kdc = 127.0.0.1:88\n }\n[domain_realm]\n .example.com = EXAMPLE.COM\n"
	const defaults = "[libdefaults]\n default_realm = EXAMPLE.COM\n"
	for name, files := range map[string]map[string]string{
		"RHEL's fallback": {"krb5.conf": defaults + " dns_canonicalize_hostname = fallback\n" + realm},
		"MIT's other spellings": {"krb5.conf": defaults + " rdns = off\n forwardable = on\n ticket_lifetime = 1 day\n" +
			" preferred_preauth_types = 17, 16\n default_tgs_enctypes = DEFAULT -des3\n" + realm},
		"a subsection": {"krb5.conf": defaults + " OTHER.COM = {\n  default_realm = OTHER.COM\n }\n" +
			strings.Replace(realm, " }", "  auth_to_local_names = {\n   root = admin\n  }\n }", 1)},
		"an empty section": {"krb5.conf": "[realms]\n[logging]\n default = FILE:/dev/null\n" + defaults + realm + "[realms]\n"},
		"an included file": {"krb5.conf": defaults + "include $HOME/more\n", "more": realm},
		"an included directory": {
			"krb5.conf":         "includedir $HOME/conf.d/\n" + defaults,
			"conf.d/realm.conf": realm,
			"conf.d/old.bak":    "[libdefaults]\n default_realm = OLD.COM\n",
		},
		"two files in KRB5_CONFIG": {"krb5.conf": defaults, "second.conf": "[libdefaults]\n default_realm = OTHER.COM\n" + realm},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t)
			for path, text := range files {
				f.write(path, strings.ReplaceAll(text, "$HOME", f.home))
			}
			t.Setenv("KRB5_CONFIG", filepath.Join(f.home, "krb5.conf")+string(filepath.ListSeparator)+filepath.Join(f.home, "second.conf"))
			config, err := kerberosConfig()
			check(t, err)
			if len(config.Realms) != 1 || !slices.Equal(config.Realms[0].KDC, []string{"127.0.0.1:88"}) {
				t.Errorf("the realms are %+v", config.Realms)
			}
			settings := config.LibDefaults
			if settings.DefaultRealm != "EXAMPLE.COM" || config.ResolveRealm("gate.example.com") != "EXAMPLE.COM" || len(settings.DefaultTGSEnctypeIDs) == 0 {
				t.Errorf("got %+v", *config)
			}
		})
	}
}

func TestKDCsAreLookedUpInDNSUnlessThatIsTurnedOff(t *testing.T) {
	for line, want := range map[string]bool{"# dns_lookup_kdc = false": true, "dns_lookup_kdc = off": false, "dns_lookup_kdc = yes": true} {
		t.Setenv("KRB5_CONFIG", newFake(t).write("krb5.conf", "[libdefaults]\n"+line))
		config, err := kerberosConfig()
		check(t, err)
		if config.LibDefaults.DNSLookupKDC != want {
			t.Errorf("%q gave %t", line, !want)
		}
	}
}

func TestKerberosConfigurationThatIncludesItselfIsRefused(t *testing.T) {
	f := newFake(t)
	t.Setenv("KRB5_CONFIG", f.write("krb5.conf", "include "+filepath.Join(f.home, "krb5.conf")))
	_, err := kerberosConfig()
	wantError(t, err, "includes itself")
}
