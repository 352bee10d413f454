package wire

import (
	"bytes"
	"net/http"
	"regexp"
	"unicode"

	nodes "go.yaml.in/yaml/v3"
	textencoding "golang.org/x/text/encoding"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/yaml"
)

const (
	// nodeCost is the memory of one node in the parser's tree.
	nodeCost = 192
	// maxExpanded bounds a document with its aliases written out as JSON. The
	// apiserver takes no body of more than 3 MiB.
	maxExpanded = 4 << 20
)

// tagDirective matches what makes the parser copy a prefix into any number of nodes.
var tagDirective = regexp.MustCompile(`(^|[\r\n\x{85}\x{2028}\x{2029}])%TAG[ \t]`)

// YAMLToJSON converts a body as the apiserver does, and reports whether that
// dropped repeated keys. It returns a Refusal rather than use more than limit
// bytes of memory.
func YAMLToJSON(data []byte, limit int) (converted []byte, duplicates bool, err error) {
	// The parser reads UTF-16 too, and the counts below are for UTF-8.
	text, _, err := transform.Bytes(textunicode.BOMOverride(textencoding.Nop.NewDecoder()), data)
	if err != nil {
		return nil, false, err
	}
	if err := checkYAML(text, limit); err != nil {
		return nil, false, err
	}
	converted, err = yaml.YAMLToJSONStrict(text)
	if err == nil {
		return converted, false, nil
	}
	converted, err = yaml.YAMLToJSON(text)
	return converted, true, err
}

// checkYAML measures a document in two steps: its text bounds the parser's
// tree, and the tree, in which an alias is still one node, bounds the rest.
func checkYAML(text []byte, limit int) error {
	switch {
	case bytes.Contains(text, []byte("%TAG")) && tagDirective.Match(text):
		return Refuse(http.StatusBadRequest, "Gatehouse has to read this YAML, and takes no %%TAG directive; remove it")
	case bytes.ContainsRune(text, '\ufeff'):
		// Where one starts the parser's buffer, it drops a character of the next lines.
		return Refuse(http.StatusBadRequest, `this YAML has a byte order mark after its start, which parsers read differently; remove it, write it as "\uFEFF", or send JSON`)
	case mostNodes(text)*nodeCost > limit:
		return Refuse(http.StatusRequestEntityTooLarge,
			"Gatehouse has to decode this YAML, which has so much punctuation that it could take more than %d MiB; send it as JSON, or make it smaller", limit>>20)
	}
	var root nodes.Node
	if err := nodes.Unmarshal(text, &root); err != nil {
		return err
	}
	size := expansion{limit: limit}
	return size.add(&root, 0)
}

// mostNodes bounds the nodes and comments of a document by the characters that
// can start them, wherever they stand.
func mostNodes(text []byte) int {
	count := 2
	for i, c := range text {
		switch c {
		case ',', ':', '?', '{':
			count += 2 // a key and a value
		case '[', '#':
			count++
		case '-':
			inWord := i+1 < len(text) && '!' <= text[i+1] && text[i+1] <= '~'
			if !inWord {
				count++
			}
		}
	}
	return count
}

// expansion adds up a document with its aliases written out.
type expansion struct {
	limit int
	// cost is the memory of the nodes, and length that of their JSON.
	cost, length, deepest int
}

// add stops at a bound, so an alias that contains itself ends too.
func (e *expansion) add(node *nodes.Node, depth int) error {
	// The conversion holds the tree, its values, and a second copy of those.
	e.cost += nodeCost
	if node.Kind == nodes.MappingNode {
		e.cost += 2 * mapCost
	}
	e.length += len(`"",`) + lengthInJSON(node)
	e.deepest = max(e.deepest, depth)
	if e.length > maxExpanded {
		return Refuse(http.StatusRequestEntityTooLarge, "this YAML is more than %d MiB as JSON, with its aliases written out; make it smaller", maxExpanded>>20)
	}
	if e.cost+4*e.length+2*e.deepest*levelCost > e.limit {
		return TooCostly("this YAML", e.limit)
	}
	if node.Alias != nil {
		return e.add(node.Alias, depth+1)
	}
	for _, child := range node.Content {
		if err := e.add(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func lengthInJSON(node *nodes.Node) int {
	const escape = len(`\u0000`)
	if node.Tag == "!!binary" {
		return escape * len(node.Value) * 3 / 4
	}
	length := len(node.Value)
	for _, r := range node.Value {
		switch {
		case r == '"' || r == '\\' || r == '\n' || r == '\r' || r == '\t':
			length++
		case r == '<' || r == '>' || r == '&' || !unicode.IsPrint(r):
			length += escape - 1
		}
	}
	return length
}
