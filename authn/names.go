package authn

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxNameBytes = 1024

// CheckName reports why name cannot be that of a user or a group. The error
// continues a sentence about the name, and does not quote it.
func CheckName(name string) error {
	if name == "" {
		return errors.New("is empty")
	}
	if len(name) > maxNameBytes {
		return fmt.Errorf("is longer than %d bytes", maxNameBytes)
	}
	for i, r := range name {
		switch {
		case r > ' ' && r <= '~':
		case r == utf8.RuneError:
			// Decoders turn all invalid text into this rune, so names would collide.
			return errors.New("is not valid UTF-8")
		case unicode.IsControl(r), r == '\ufeff', unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			return fmt.Errorf("contains the control character %U", r)
		case unicode.IsSpace(r) && (i == 0 || i+utf8.RuneLen(r) == len(name)):
			return errors.New("starts or ends with a space")
		}
	}
	return nil
}

// checkForeignGroup is CheckName for a group that another system chose.
func checkForeignGroup(name string) error {
	if strings.HasPrefix(name, "system:") {
		return errors.New("starts with system:, which Kubernetes reserves")
	}
	return CheckName(name)
}

// dropGroups leaves out the groups that fail a check, and notes the first. A
// group only ever grants, so the caller can be judged without it.
func dropGroups(id *Identity, check func(string) error) {
	var kept []string
	noted := false
	for _, group := range id.Groups {
		err := check(group)
		if err == nil {
			kept = append(kept, group)
		} else if !noted {
			id.Note, noted = fmt.Sprintf("the group %.100q was left out, since its name %v", group, err), true
		}
	}
	id.Groups = kept
}

func checkIdentity(id *Identity) error {
	if err := CheckName(id.User); err != nil {
		return refuse(ReasonIdentity, "the user name %.100q %v; have it corrected at source %s", id.User, err, id.Source)
	}
	for _, group := range id.Groups {
		if err := CheckName(group); err != nil {
			return refuse(ReasonIdentity, "the group name %.100q %v; have it corrected at source %s", group, err, id.Source)
		}
	}
	if id.Email == "" {
		return nil
	}
	if err := CheckName(id.Email); err != nil {
		return refuse(ReasonIdentity, "the e-mail address %.100q %v; have it corrected at source %s", id.Email, err, id.Source)
	}
	return nil
}
