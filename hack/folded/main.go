// Folded reports Go code that hides an action in the header of an if or a
// switch, or that mixes && with || without brackets.
//
//	go run ./hack/folded ./... ./proxy authz/rule.go
//
// It only parses, so it covers tests, nested modules and every build tag.
package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	hiddenAction = "the header hides an action; give it a line of its own"
	unusedHeader = "the condition uses nothing that the header declares; declare it on a line of its own"
	mixedLogic   = "&& is mixed with || without brackets; name the parts, or bracket them"
)

func main() {
	os.Exit(run(os.Args[1:], os.Stdout))
}

// run returns 0 if the code is plain, 1 if it is folded and 2 if it cannot be read.
func run(patterns []string, out io.Writer) int {
	if len(patterns) == 0 {
		patterns = []string{"./..."}
	}
	status := 0
	positions := token.NewFileSet()
	report := func(at token.Pos, problem string) {
		fmt.Fprintf(out, "%s: %s\n", positions.Position(at), problem)
		status = 1
	}
	for _, pattern := range patterns {
		paths, err := goFiles(pattern)
		if err != nil {
			fmt.Fprintln(out, err)
			return 2
		}
		for _, path := range paths {
			file, err := parser.ParseFile(positions, path, nil, parser.ParseComments|parser.SkipObjectResolution)
			if err != nil {
				fmt.Fprintln(out, err)
				return 2
			}
			if !ast.IsGenerated(file) {
				check(file, report)
			}
		}
	}
	return status
}

// goFiles expands a file, a directory or "directory/...".
func goFiles(pattern string) ([]string, error) {
	root, recursive := strings.CutSuffix(pattern, "/...")
	var paths []string
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name := entry.Name()
		ignored := name == "testdata" || name == "node_modules" || strings.HasPrefix(name, ".")
		switch {
		case !entry.IsDir() && strings.HasSuffix(name, ".go"):
			paths = append(paths, path)
		case entry.IsDir() && path != root && (ignored || !recursive):
			return filepath.SkipDir
		}
		return nil
	})
	if err == nil && len(paths) == 0 {
		err = fmt.Errorf("%s holds no Go files", pattern)
	}
	return paths, err
}

func check(file *ast.File, report func(token.Pos, string)) {
	header := func(init ast.Stmt, conditions ...ast.Node) {
		if init == nil {
			return
		}
		declaration, ok := init.(*ast.AssignStmt)
		switch {
		case !ok || declaration.Tok != token.DEFINE:
			report(init.Pos(), hiddenAction)
		case !usesAny(conditions, declaration.Lhs):
			report(init.Pos(), unusedHeader)
		}
	}
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.IfStmt:
			header(node.Init, node.Cond)
		case *ast.SwitchStmt:
			header(node.Init, switchConditions(node)...)
		case *ast.TypeSwitchStmt:
			header(node.Init, node.Assign)
		case *ast.BinaryExpr:
			if node.Op == token.LOR && (isAnd(node.X) || isAnd(node.Y)) {
				report(node.OpPos, mixedLogic)
			}
		}
	}
}

func isAnd(expr ast.Expr) bool {
	binary, ok := expr.(*ast.BinaryExpr)
	return ok && binary.Op == token.LAND
}

// switchConditions returns the tag and the expressions of the cases.
func switchConditions(statement *ast.SwitchStmt) []ast.Node {
	var conditions []ast.Node
	if statement.Tag != nil {
		conditions = append(conditions, statement.Tag)
	}
	for _, clause := range statement.Body.List {
		if clause, ok := clause.(*ast.CaseClause); ok {
			for _, expr := range clause.List {
				conditions = append(conditions, expr)
			}
		}
	}
	return conditions
}

// usesAny reports whether a condition mentions one of the variables.
func usesAny(conditions []ast.Node, variables []ast.Expr) bool {
	var names []string
	for _, variable := range variables {
		if ident, ok := variable.(*ast.Ident); ok && ident.Name != "_" {
			names = append(names, ident.Name)
		}
	}
	used := false
	var visit func(ast.Node) bool
	visit = func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.SelectorExpr: // x.err is no use of err
			ast.Inspect(node.X, visit)
			return false
		case *ast.Ident:
			used = used || slices.Contains(names, node.Name)
		}
		return true
	}
	for _, condition := range conditions {
		ast.Inspect(condition, visit)
	}
	return used
}
