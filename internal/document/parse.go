package document

import (
	"bytes"
	"errors"
	"io"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"gatehouse.dev/gatehouse/internal/files/textfile"
)

// APIVersion is the one apiVersion that documents may have.
const APIVersion = "gatehouse.dev/v1"

// Document is one YAML document whose kind is known and whose body is not
// yet decoded.
type Document struct {
	APIVersion string
	Kind       string
	Position   Position

	body *yaml.Node // a mapping, without apiVersion and kind
}

// Parse splits a file into its documents, leaving out the empty ones and
// those that it reports as problems.
func Parse(file string, data []byte) ([]Document, Problems) {
	var problems Problems
	data, err := textfile.Normalize(data)
	if err != nil {
		problems.Addf(Position{File: file}, "%v", err)
		return nil, problems
	}
	var docs []Document
	stream := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var root yaml.Node
		if err := stream.Decode(&root); errors.Is(err, io.EOF) {
			return docs, problems
		} else if err != nil {
			return docs, append(problems, syntaxProblem(file, data, err))
		}
		if len(root.Content) == 0 || isNull(root.Content[0]) {
			continue
		}
		d := decoder{file: file}
		if doc, ok := d.header(root.Content[0]); ok {
			docs = append(docs, doc)
		}
		problems = append(problems, d.problems...)
	}
}

// ParseResource is Parse for one document from the cluster, in JSON. Its
// positions have the name and no line.
func ParseResource(name string, data []byte) (Document, Problems) {
	var root yaml.Node
	d := decoder{file: name}
	if err := yaml.Unmarshal(data, &root); err != nil {
		d.problemf(&root, "it holds text that a file could not, such as a control character: %v", err)
		return Document{}, d.problems
	}
	forgetLines(&root)
	doc, _ := d.header(root.Content[0])
	return doc, d.problems
}

func forgetLines(node *yaml.Node) {
	node.Line = 0
	for _, child := range node.Content {
		forgetLines(child)
	}
}

func (d *decoder) header(node *yaml.Node) (Document, bool) {
	if node.Kind != yaml.MappingNode {
		d.problemf(node, "a document is a mapping that starts with apiVersion: %s and a kind", APIVersion)
		return Document{}, false
	}
	doc := Document{Position: d.position(node), body: &yaml.Node{Kind: yaml.MappingNode, Line: node.Line}}
	entries := d.entries(node, 0)
	for _, e := range entries {
		doc.Position.keys = append(doc.Position.keys, newKeyLine(e.key))
		switch e.key.Value {
		case "apiVersion":
			doc.APIVersion = resolve(e.value).Value
		case "kind":
			doc.Kind = resolve(e.value).Value
		default:
			doc.body.Content = append(doc.body.Content, e.key, e.value)
		}
	}
	switch doc.APIVersion {
	case APIVersion:
	case "":
		d.problemf(node, "the document has no apiVersion; add apiVersion: %s", APIVersion)
	default:
		d.problems.Addf(doc.Position.At("apiVersion"), "apiVersion %q is not Gatehouse's; write %s, or move the document out of the configuration", doc.APIVersion, APIVersion)
	}
	if doc.Kind == "" {
		d.problemf(node, "the document has no kind; add one, such as kind: Tenant")
	}
	return doc, len(d.problems) == 0
}

// syntaxProblem gives the parser's complaint a position and, for the usual
// slips, a remedy.
func syntaxProblem(file string, data []byte, err error) Problem {
	at := Position{File: file}
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	if rest, ok := strings.CutPrefix(message, "line "); ok {
		number, cause, _ := strings.Cut(rest, ": ")
		if line, err := strconv.Atoi(number); err == nil {
			at.Line, message = line, cause
		}
	}
	remedy := "check the indentation, quotes and brackets on this line and those around it"
	switch {
	case bytes.HasPrefix(data, []byte("```")), bytes.Contains(data, []byte("\n```")):
		remedy = "remove the lines of ``` that came with the pasted text"
	case bytes.Contains(data, []byte(":\u00a0")), bytes.Contains(data, []byte("\n\u00a0")):
		remedy = "the file has no-break spaces, as text pasted from a web page does; replace them with plain ones"
	case strings.Contains(message, "alphabetic or numeric"), strings.Contains(message, "unknown anchor"):
		remedy = `put a value that starts with * or & in quotes, as in ["*"]`
	case strings.Contains(message, "tab character"), strings.Contains(message, "cannot start any token") && bytes.Contains(data, []byte("\t")):
		remedy = "indent with spaces, not tabs"
	case strings.Contains(message, "cannot start any token"):
		remedy = "put a value that starts with @, % or ` in quotes"
	}
	return Problem{Position: at, Message: "not valid YAML: " + message + "; " + remedy}
}
