package authz

import (
	"embed"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"gatehouse.dev/gatehouse/internal/document"
)

//go:embed builtin/*.yaml builtin/optional/*.yaml
var builtinFiles embed.FS

// Builtin is a profile or guard that ships with Gatehouse.
type Builtin struct {
	Kind, Name, Description string
	// Optional marks a guard that holds only if Documents.OptionalGuards lists it.
	Optional bool
	// YAML is the document, in the format that users write.
	YAML []byte

	// One of these holds the decoded document.
	profiles []Profile
	guards   []Guard
}

// Builtins returns the built-in profiles and guards, in name order.
func Builtins() []Builtin {
	builtins := slices.Concat(readBuiltins("builtin", false), readBuiltins("builtin/optional", true))
	slices.SortFunc(builtins, func(a, b Builtin) int { return strings.Compare(a.Name, b.Name) })
	return builtins
}

func readBuiltins(dir string, optional bool) []Builtin {
	files, err := fs.Glob(builtinFiles, dir+"/*.yaml")
	mustBeValid(err)
	builtins := make([]Builtin, len(files))
	for i, file := range files {
		data, err := builtinFiles.ReadFile(file)
		mustBeValid(err)
		docs, problems := document.Parse("built-in "+path.Base(file), data)
		mustBeValid(problems.Err())

		b := Builtin{Kind: docs[0].Kind, Optional: optional, YAML: data}
		if b.Kind == "Guard" {
			guard, problems := document.Decode[Guard](docs[0])
			mustBeValid(problems.Err())
			b.Name, b.Description, b.guards = guard.Metadata.Name, guard.Spec.Description, []Guard{guard}
		} else {
			profile, problems := document.Decode[Profile](docs[0])
			mustBeValid(problems.Err())
			b.Name, b.Description, b.profiles = profile.Metadata.Name, profile.Spec.Description, []Profile{profile}
		}
		builtins[i] = b
	}
	return builtins
}

// reservedBuiltin reports whether a built-in is as old as the configuration
// format. Any other name may already be in use in somebody's files, so their
// own document of that name takes the built-in's place. This list never grows.
func reservedBuiltin(name string) bool {
	return slices.Contains([]string{
		"view", "edit", "admin", "cluster-admin", "karmada-agent", "capi-autoscaler", "capi-cluster-user",
		"escapes", "keda", "capi-identities",
	}, name)
}

// mustBeValid is for what is compiled into the binary, which no input can break.
func mustBeValid(err error) {
	if err != nil {
		panic(fmt.Sprintf("authz: %v", err))
	}
}
