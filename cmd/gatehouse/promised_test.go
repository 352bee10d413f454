package main

import (
	"bytes"
	"context"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/generated"
	"gatehouse.dev/gatehouse/internal/testkit/servertest"
)

// `make generate` adds to the list and never takes from it, so a name that has
// gone fails here until it is back.
func TestListOfPromisedNamesIsCurrent(t *testing.T) {
	const path = fixtures + "/promised.txt"
	present := slices.Concat(commandNames(), auditFields(t), namesInSources(t), exportedNames(t))
	for _, key := range servertest.Keys() {
		present = append(present, "key "+key)
	}
	for _, builtin := range authz.Builtins() {
		present = append(present, "builtin "+builtin.Kind+" "+builtin.Name)
	}
	for _, route := range []string{protocol.WellKnownPath, protocol.TokenPath, protocol.EnrollPath, protocol.RenewPath, protocol.KeysPath, protocol.WhoAmIPath,
		protocol.AccessPath, protocol.AccessRequestPath, protocol.AccessApprovePath, protocol.AccessDenyPath, protocol.AccessEndPath} {
		present = append(present, "route "+route)
	}
	all := slices.Clone(present)
	for line := range strings.Lines(string(authtest.Must(os.ReadFile(path)))) {
		line = strings.TrimSpace(line)
		if !slices.Contains(present, line) {
			t.Errorf("%q was promised and is gone; bring it back (see docs/compatibility.md)", line)
			all = append(all, line)
		}
	}
	slices.Sort(all)
	generated.Check(t, path, strings.Join(slices.Compact(all), "\n")+"\n")
}

func commandNames() (names []string) {
	for _, cmd := range allCommands(newRootCommand()) {
		names = append(names, "command "+cmd.CommandPath())
		note := func(flag *pflag.Flag) {
			names = append(names, "flag "+cmd.CommandPath()+" --"+flag.Name+" "+flag.Value.Type())
			if flag.Shorthand != "" {
				names = append(names, "flag "+cmd.CommandPath()+" -"+flag.Shorthand+" --"+flag.Name)
			}
		}
		cmd.LocalFlags().VisitAll(note)
		cmd.InheritedFlags().VisitAll(note)
	}
	return names
}

// auditFields lists the fields of a record that has everything set.
func auditFields(t *testing.T) (names []string) {
	var out bytes.Buffer
	log := audit.NewLog(&out, slog.New(slog.DiscardHandler))
	record := &audit.Record{
		URI: "x", Verb: "x", UserAgent: "x", Addresses: []netip.Addr{netip.IPv6Loopback()}, AsUser: "x", AsGroups: []string{"x"},
		Object: audit.ObjectRef{APIGroup: "x", APIVersion: "x", Resource: "x", Subresource: "x", Namespace: "x", Name: "x"},
		Tenant: "x", Profile: "x", Refusal: "x",
	}
	log.Begin(record)
	record.SetUser(&authn.Identity{Groups: []string{"x"}, CredentialID: "x", Email: "x"})
	record.Finish()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	check(t, log.Run(ended))
	var event map[string]any
	check(t, json.Unmarshal(out.Bytes(), &event))
	fields := map[string]bool{}
	noteKeys(fields, "audit event", event)
	delete(fields, "audit event")
	return slices.Collect(maps.Keys(fields))
}

// namesInSources finds what shows only after its event has happened, such as
// most metrics, in the code that declares it.
func namesInSources(t *testing.T) (names []string) {
	patterns := map[string]*regexp.Regexp{
		"metric $1":                  regexp.MustCompile(`(?:Name: +|NewDesc\()"(gatehouse_\w+)"`),
		"metric $1 by $2":            regexp.MustCompile(`(?:Name: +|NewDesc\()"(gatehouse_\w+)"[^{]*\[\]string\{([^}]+)\}`),
		"audit event.annotations.$1": regexp.MustCompile(`Annotate\("([^"]+)"`),
		"route $1":                   regexp.MustCompile(`mux\.Handle(?:Func)?\("GET (/\w+)"`),
	}
	root := os.DirFS("../..")
	for _, dir := range []string{"proxy", "internal/audit", "internal/server", "internal/server/endpoints", "internal/server/sources", "internal/admin/controller"} {
		for _, path := range sourceFiles(root, dir) {
			text := string(authtest.Must(fs.ReadFile(root, path)))
			for template, pattern := range patterns {
				for _, match := range pattern.FindAllString(text, -1) {
					names = append(names, strings.ReplaceAll(pattern.ReplaceAllString(match, template), `"`, ""))
				}
			}
		}
	}
	if len(names) == 0 {
		t.Fatal("the sources were not found")
	}
	return names
}

func sourceFiles(root fs.FS, dir string) []string {
	return slices.DeleteFunc(authtest.Must(fs.Glob(root, dir+"/*.go")), func(path string) bool { return strings.HasSuffix(path, "_test.go") })
}

// exportedNames lists the public packages' names, with the types that a
// program relies on.
func exportedNames(t *testing.T) (names []string) {
	for _, pkg := range []string{"api/v1", "authn", "authz", "certs", "proxy"} {
		for _, path := range sourceFiles(os.DirFS("../.."), pkg) {
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join("../..", path), nil, 0)
			check(t, err)
			ast.FileExports(file)
			for _, declaration := range file.Decls {
				for _, name := range declared(declaration) {
					names = append(names, "go "+pkg+"."+name)
				}
			}
		}
	}
	return names
}

func declared(node ast.Node) (names []string) {
	switch node := node.(type) {
	case *ast.GenDecl:
		for _, spec := range node.Specs {
			names = append(names, declared(spec)...)
		}
	case *ast.FuncDecl:
		name := node.Name.Name
		if node.Recv != nil {
			name = strings.TrimPrefix(typeText(node.Recv.List[0].Type), "*") + "." + name
		}
		if ast.IsExported(name) {
			names = append(names, name+" "+typeText(node.Type))
		}
	case *ast.ValueSpec:
		for _, name := range node.Names {
			names = append(names, name.Name)
		}
	case *ast.TypeSpec:
		fields, isStruct := node.Type.(*ast.StructType)
		if !isStruct {
			return []string{node.Name.Name + " " + typeText(node.Type)}
		}
		names = append(names, node.Name.Name+" struct")
		for _, field := range fields.Fields.List {
			if len(field.Names) == 0 {
				names = append(names, node.Name.Name+" embeds "+typeText(field.Type))
			}
			for _, name := range field.Names {
				names = append(names, node.Name.Name+"."+name.Name+" "+typeText(field.Type))
			}
		}
	}
	return names
}

// typeText leaves out the names of parameters, which are free to change.
func typeText(expression ast.Expr) string {
	for node := range ast.Preorder(expression) {
		function, ok := node.(*ast.FuncType)
		if !ok {
			continue
		}
		for _, list := range []*ast.FieldList{function.Params, function.Results} {
			if list == nil {
				continue
			}
			var unnamed []*ast.Field
			for _, field := range list.List {
				unnamed = append(unnamed, slices.Repeat([]*ast.Field{{Type: field.Type}}, max(1, len(field.Names)))...)
			}
			list.List = unnamed
		}
	}
	return types.ExprString(expression)
}
