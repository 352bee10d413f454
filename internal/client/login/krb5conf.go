package login

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	krbconfig "github.com/jcmturner/gokrb5/v8/config"

	"gatehouse.dev/gatehouse/internal/files/textfile"
)

// kerberosConfig reads the files of KRB5_CONFIG, and those that they include.
// For a realm that they leave out, KDCs are looked up in DNS as MIT's tools do.
func kerberosConfig() (*krbconfig.Config, error) {
	settings := kerberosSettings{defaults: map[string]string{}, domains: map[string]string{}, kdcs: map[string][]string{}}
	for _, path := range filepath.SplitList(cmp.Or(os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf")) {
		if err := settings.read(path, nil); err != nil {
			return nil, fmt.Errorf("read the Kerberos configuration: %w", err)
		}
	}
	config, err := krbconfig.NewFromString(settings.text())
	if _, harmless := errors.AsType[krbconfig.UnsupportedDirective](err); err != nil && !harmless {
		return nil, fmt.Errorf("read the Kerberos configuration: %w; point KRB5_CONFIG at a file with just your realm", err)
	}
	// The library knows no families of ciphers, such as DEFAULT or aes.
	if len(config.LibDefaults.DefaultTGSEnctypeIDs) == 0 {
		config.LibDefaults.DefaultTGSEnctypeIDs = krbconfig.New().LibDefaults.DefaultTGSEnctypeIDs
	}
	return config, nil
}

// kerberosSettings are the parts of krb5.conf that getting a service ticket
// needs. The library reads only a part of MIT's syntax and refuses a file for
// any line beyond it, so it is given these alone. The first value of a key counts.
type kerberosSettings struct {
	defaults, domains map[string]string
	kdcs              map[string][]string // by realm
}

// read adds a file, unless it is missing. Parents are the files that include it.
func (s kerberosSettings) read(path string, parents []string) error {
	if slices.Contains(parents, path) {
		return fmt.Errorf("%s includes itself; remove that line", path)
	}
	data, err := textfile.Read(path)
	unreadableInclude := len(parents) > 0 && errors.Is(err, fs.ErrPermission)
	if errors.Is(err, fs.ErrNotExist) || unreadableInclude {
		return nil
	}
	if err != nil {
		return err
	}

	var section, key string
	var subsections []string
	for line := range strings.Lines(string(data)) {
		for _, included := range includedBy(line) {
			if err := s.read(included, append(parents, path)); err != nil {
				return err
			}
		}
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		line = strings.TrimSpace(line)
		name, value, assigns := strings.Cut(line, "=")
		if assigns {
			key, value = strings.TrimRight(name, "* \t"), strings.Trim(value, "\" \t")
		}
		switch {
		case strings.HasPrefix(line, "["):
			section, subsections = strings.Trim(line, "[]*"), nil
		case line == "{", value == "{":
			subsections = append(subsections, key)
		case strings.HasPrefix(line, "}") && len(subsections) > 0:
			subsections = subsections[:len(subsections)-1]
		case value != "":
			s.set(section, subsections, key, value)
		}
	}
	return nil
}

// includedNames are the files of a directory that MIT's tools read.
var includedNames = regexp.MustCompile(`^([\w-]+|[^.].*\.conf)$`)

// includedBy returns the files that an include or includedir line names.
func includedBy(line string) []string {
	words := strings.Fields(line)
	if len(words) < 2 {
		return nil
	}
	target := strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(line), words[0]))
	if words[0] == "include" {
		return []string{target}
	}
	if words[0] != "includedir" {
		return nil
	}
	entries, _ := os.ReadDir(target) // the rest of the file may well be enough
	var paths []string
	for _, entry := range entries {
		if !entry.IsDir() && includedNames.MatchString(entry.Name()) {
			paths = append(paths, filepath.Join(target, entry.Name()))
		}
	}
	return paths
}

func (s kerberosSettings) set(section string, subsections []string, key, value string) {
	switch {
	case section == "libdefaults" && len(subsections) == 0:
		s.defaults[key] = cmp.Or(s.defaults[key], value)
	case section == "domain_realm" && len(subsections) == 0:
		s.domains[key] = cmp.Or(s.domains[key], value)
	case section == "realms" && len(subsections) == 1 && key == "kdc":
		s.kdcs[subsections[0]] = append(s.kdcs[subsections[0]], value)
	}
}

// text spells the settings as the library reads them. It leaves out a default
// whose value the library does not know, such as dns_canonicalize_hostname = fallback.
func (s kerberosSettings) text() string {
	var text strings.Builder
	text.WriteString("[libdefaults]\ndns_lookup_kdc = true\n")
	for key, value := range s.defaults {
		switch strings.ToLower(value) {
		case "on":
			value = "true"
		case "off", "nil":
			value = "false"
		}
		line := key + " = " + strings.ReplaceAll(value, ",", " ") + "\n"
		if _, err := krbconfig.NewFromString("[libdefaults]\n" + line); err == nil {
			text.WriteString(line)
		}
	}
	// The library takes an empty section for the next one.
	text.WriteString("[realms]\n\n")
	for _, realm := range slices.Sorted(maps.Keys(s.kdcs)) {
		fmt.Fprintf(&text, "%s = {\nkdc = %s\n}\n", realm, strings.Join(s.kdcs[realm], "\nkdc = "))
	}
	text.WriteString("[domain_realm]\n")
	for domain, realm := range s.domains {
		fmt.Fprintf(&text, "%s = %s\n", domain, realm)
	}
	return text.String()
}
