package authn

import (
	"encoding/csv"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/files/textfile"
)

// TokenFile accepts the tokens of a kube-apiserver --token-auth-file, of which
// it keeps only hashes.
type TokenFile struct {
	identities map[digest.Sum]*Identity
}

// Authenticate implements Authenticator.
func (f *TokenFile) Authenticate(r *http.Request) (*Identity, error) {
	if token := BearerToken(r); token != "" {
		if id := f.identities[digest.Of(token)]; id != nil {
			return id, nil
		}
	}
	return nil, ErrNoCredential
}

// ParseTokenFile reads lines of token,user,uid,"group1,group2", as an editor or
// a spreadsheet saves them: with comments, a header row that may reorder the
// columns, and semicolons or tabs for commas. Its error names each faulty line
// of filename, and quotes nothing from it.
//
// If all those lines are entries whose token is blank or a placeholder, the file
// is returned too, without them: that is how people switch a token off. A first
// row that may be a header does not count as such an entry.
func ParseTokenFile(source, filename string, data []byte) (*TokenFile, error) {
	text, err := textfile.Normalize(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filename, err)
	}
	parser := tokenParser{
		source:     source,
		columns:    []column{tokenColumn, userColumn, uidColumn, groupsColumn},
		identities: map[digest.Sum]*Identity{},
	}
	var problems document.Problems
	usable := true
	for i, line := range strings.Split(string(text), "\n") {
		if err := parser.add(line); err != nil {
			usable = usable && (errors.Is(err, errBlankToken) || errors.Is(err, errPlaceholder))
			problems.Addf(document.Position{File: filename, Line: i + 1}, "%v", err)
		}
	}
	if usable && parser.mayHaveMissedHeader() {
		usable = false
		problems[0].Message = "the first row has no token and may be a header, in which case the first column holds no tokens; " +
			"name the columns token, user, uid and groups, or start the line with #"
	}
	if !usable {
		return nil, problems
	}
	return &TokenFile{identities: parser.identities}, problems.Err()
}

type column int

const (
	otherColumn column = iota
	tokenColumn
	userColumn
	uidColumn
	groupsColumn
)

type tokenParser struct {
	source     string
	columns    []column
	identities map[digest.Sum]*Identity

	rows int
	// skippedFirst holds the cells of the first row, if it has no token.
	skippedFirst []string
	shortToken   bool
}

// shortTokenBytes is the most that a row's number is expected to take.
const shortTokenBytes = 7

// mayHaveMissedHeader is for a header whose first cell is blank, as a data frame
// writes above its rows' numbers. Taken for an entry that is switched off, it
// would leave those numbers to serve as tokens.
func (p *tokenParser) mayHaveMissedHeader() bool {
	if p.skippedFirst == nil {
		return false
	}
	namesColumn := slices.ContainsFunc(p.skippedFirst, func(cell string) bool { return columnNamed(cell) != otherColumn })
	return namesColumn || p.shortToken
}

func (p *tokenParser) add(line string) error {
	content := strings.TrimFunc(line, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,;"`, r) })
	if content == "" || content[0] == '#' || strings.EqualFold(content, "sep=") {
		return nil
	}
	cells, err := splitCells(line)
	if err != nil {
		return err
	}
	p.rows++
	if isHeader, err := p.readHeader(cells); isHeader {
		return err
	}
	if len(cells) > len(p.columns) {
		return fmt.Errorf(`the line has more than %d columns; put the groups in one pair of quotes: "group1,group2"`, len(p.columns))
	}
	token, id := "", &Identity{Source: p.source}
	for i, cell := range cells {
		switch p.columns[i] {
		case tokenColumn:
			token = cell
		case userColumn:
			id.User = cell
		case groupsColumn:
			id.Groups = splitGroups(cell)
		case uidColumn, otherColumn:
		}
	}
	if err := checkRow(token, id); err != nil {
		if p.rows == 1 {
			p.skippedFirst = cells
		}
		return err
	}
	p.shortToken = p.shortToken || len(token) <= shortTokenBytes
	sum := digest.Of(token)
	if first := p.identities[sum]; first != nil && (first.User != id.User || !slices.Equal(first.Groups, id.Groups)) {
		return errors.New("an earlier line gives this token another user or other groups; remove one of them")
	}
	p.identities[sum] = id
	return nil
}

// splitCells takes the line's first separator for all of them, since a token
// holds none. It drops empty cells from the end.
func splitCells(line string) ([]string, error) {
	line = strings.TrimRightFunc(line, unicode.IsSpace)
	reader := csv.NewReader(strings.NewReader(line))
	indented := strings.TrimLeftFunc(line, unicode.IsSpace)
	if at := strings.IndexAny(indented, ",;\t"); at >= 0 {
		reader.Comma = rune(indented[at])
		if next := strings.TrimLeft(indented[at:], " \t"); strings.IndexAny(next, ",;") == 0 {
			reader.Comma = rune(next[0]) // the tab only aligns columns
		}
	}
	reader.TrimLeadingSpace = reader.Comma != '\t'
	cells, err := reader.Read()
	if err != nil {
		return nil, errors.New(`the line has a stray or unclosed quote; write it as token,user,uid,"group1,group2"`)
	}
	for i, cell := range cells {
		cells[i] = strings.TrimSpace(cell)
	}
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	return cells, nil
}

// readHeader takes any row with two column names for a header. Read as data,
// it would make a word such as "token" a credential.
func (p *tokenParser) readHeader(cells []string) (isHeader bool, err error) {
	columns := make([]column, len(cells))
	named := map[column]int{}
	for i, cell := range cells {
		columns[i] = columnNamed(cell)
		if columns[i] != otherColumn {
			named[columns[i]]++
		}
	}
	switch {
	case len(named) < 2:
		return false, nil
	case named[tokenColumn] != 1 || named[userColumn] != 1 || named[groupsColumn] > 1:
		return true, errors.New("the line looks like a header; name its columns token, user, uid and groups, once each, or start it with #")
	case named[groupsColumn] == 0 && len(cells) == 4 && columns[3] == otherColumn:
		return true, errors.New("the header names no groups column, where kube-apiserver reads one; name the fourth column groups, or remove it")
	}
	p.columns = columns
	return true, nil
}

func columnNamed(cell string) column {
	switch strings.ToLower(strings.NewReplacer(" ", "", "\u00a0", "", "_", "", "-", "").Replace(cell)) {
	case "token", "tokens", "bearertoken", "secret", "password":
		return tokenColumn
	case "user", "users", "username", "name", "login":
		return userColumn
	case "uid", "id", "userid", "useruid":
		return uidColumn
	case "group", "groups", "groupnames", "group1,group2", "group1,group2,group3": // as in Kubernetes' manual
		return groupsColumn
	}
	return otherColumn
}

func splitGroups(cell string) []string {
	var groups []string
	for group := range strings.SplitSeq(cell, ",") {
		group = strings.TrimSpace(group)
		if group != "" {
			groups = append(groups, group)
		}
	}
	return groups
}

var (
	placeholder   = regexp.MustCompile(`(?i)^\W*(n/?a|nan|none|null|revoked|disabled|removed|redacted|change-?me|x{3,})?\W*$`)
	roundedNumber = regexp.MustCompile(`^\d([.,]\d+)?[eE]\+\d+$`)

	errBlankToken  = errors.New("the line needs a token and a user, and admits nobody; give it a token, or start it with #")
	errPlaceholder = errors.New("the token is a placeholder, which anybody could guess, so it admits nobody; give a random one, or start the line with #")
)

func checkRow(token string, id *Identity) error {
	switch {
	case token == "" && id.User != "":
		return errBlankToken
	case id.User == "":
		return errors.New(`the line needs a token and a user; write it as token,user,uid,"group1,group2", or start it with # if it is a title`)
	case strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return errors.New("the token has a space or a character outside ASCII; correct it, or start the line with # if it is a title")
	case columnNamed(token) != otherColumn:
		return errors.New("the token is a column's name, which anybody could guess; name the columns token, user, uid and groups, or start the line with #")
	case placeholder.MatchString(token):
		return errPlaceholder
	case roundedNumber.MatchString(token):
		return errors.New("a spreadsheet has rounded the token as a number; type it again, in a cell formatted as text")
	case strings.HasPrefix(token, "gatehouse_"):
		return errors.New("the token starts with gatehouse_, which is kept for `gatehouse token create`; choose another")
	}
	for _, name := range append([]string{id.User}, id.Groups...) {
		if err := CheckName(name); err != nil {
			return fmt.Errorf("a user or group name %w; type it again", err)
		}
		if strings.ContainsAny(name, "“”„") {
			return errors.New(`a name contains typographic quotes; replace them with "`)
		}
		if strings.Contains(name, " #") {
			return errors.New("a name contains what may be a comment; put comments on lines of their own")
		}
	}
	return nil
}
