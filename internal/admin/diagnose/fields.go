package diagnose

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/resources"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
)

// fields holds the fields that the checks read against the cluster's schemas.
func (d doctor) fields(ctx context.Context, client *kube.Client, served []cluster.Served) {
	uses := d.policy.FieldUses()
	if len(uses) == 0 {
		return
	}
	apis := &schemas{client: client, read: map[schema.GroupVersion]*openAPI{}}
	var findings []Finding
	for _, use := range uses {
		finding := apis.hold(ctx, use, served)
		if finding.Level != OK && !slices.Contains(findings, finding) {
			findings = append(findings, finding)
			d.report(finding)
		}
	}
	if len(findings) == 0 {
		d.okf("checks", "the cluster's schemas have each of the %d fields that your own checks read", len(uses))
	}
}

// schemas reads each API's OpenAPI document once. One that cannot be read is nil.
type schemas struct {
	client *kube.Client
	read   map[schema.GroupVersion]*openAPI
}

func (s *schemas) of(ctx context.Context, resource cluster.Served) (*openAPI, *shape) {
	api := schema.GroupVersion{Group: resource.APIGroup, Version: resource.APIVersion}
	kind := metav1.GroupVersionKind(api.WithKind(resource.Kind))
	if kind.Kind == "Scale" {
		api.Group = "apps" // it is published only with the APIs that use it
	}
	if _, tried := s.read[api]; !tried {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		s.read[api], _ = kube.Get[openAPI](ctx, s.client, "/openapi/v3"+cluster.APIPath(api), nil) // hold reports its absence
	}
	published := s.read[api]
	if published == nil {
		return nil, nil
	}
	for _, candidate := range published.Components.Schemas {
		if slices.Contains(candidate.Kinds, kind) {
			return published, candidate
		}
	}
	return nil, nil
}

func (s *schemas) hold(ctx context.Context, use authz.FieldUse, served []cluster.Served) Finding {
	var lacking, unknown []string
	var first gap
	targets := slices.DeleteFunc(slices.Clone(served), func(r cluster.Served) bool { return !use.Judges(r.APIGroup, r.Resource) })
	if use.JudgesScale {
		targets = append(targets, cluster.Served{Request: authz.Request{APIGroup: "autoscaling", APIVersion: "v1", Resource: "scales"}, Kind: "Scale"})
	}
	judged, wouldFail := len(targets), false
	for _, resource := range targets {
		name := resources.Name(resource.Request) + " " + resource.APIVersion
		published, root := s.of(ctx, resource)
		if root == nil {
			unknown = append(unknown, name)
			continue
		}
		if missing, lacks := published.follow(root, use.Path); lacks {
			if len(lacking) == 0 || missing.step > first.step {
				first = missing
			}
			lacking = append(lacking, name)
			wouldFail = wouldFail || !use.Asks[missing.step]
		}
	}

	check := "a check of " + use.By.String()
	reads := fmt.Sprintf("%s reads %s, which is not a field of %s", check, pathText(use.Path), some(lacking))
	switch {
	case judged == 0:
		return Finding{Warning, "checks", check + " is for no resource that the cluster serves", "check the spelling of its rule's apiGroups and resources, unless they are installed later"}
	case len(lacking) == judged && wouldFail:
		return Finding{Failure, "checks", reads + ", so it fails whenever it gets there", first.remedy}
	case len(lacking) == judged:
		return Finding{Warning, "checks", reads + ", so it never finds it", first.remedy}
	case wouldFail && !use.TellsKinds:
		return Finding{Warning, "checks", reads + ", so it fails for those", "ask first with has(), or narrow the rule's resources"}
	case len(unknown) > 0:
		return Finding{Warning, "checks", check + " could not be held against " + some(unknown) + ", for which the cluster publishes no schema", "try it with mode: warn, or with `gatehouse explain -f`"}
	}
	return Finding{Level: OK}
}

func pathText(path []string) string {
	return strings.ReplaceAll("object."+strings.Join(path, "."), "."+authz.EachElement, authz.EachElement)
}

func some(names []string) string {
	const shown = 3
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// openAPI is what matters here of an OpenAPI v3 document.
type openAPI struct {
	Components struct {
		Schemas map[string]*shape `json:"schemas"`
	} `json:"components"`
}

// shape is what matters here of a schema.
type shape struct {
	Ref        string            `json:"$ref"`
	AllOf      []*shape          `json:"allOf"`
	Type       string            `json:"type"`
	Properties map[string]*shape `json:"properties"`
	Items      *shape            `json:"items"`
	// AdditionalProperties is a schema or a boolean.
	AdditionalProperties json.RawMessage           `json:"additionalProperties"`
	KeepsUnknown         bool                      `json:"x-kubernetes-preserve-unknown-fields"`
	Kinds                []metav1.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
}

// gap is the step of a path at which a schema has nothing.
type gap struct {
	step   int
	remedy string
}

// follow finds no gap beyond a point at which the schema allows anything.
func (o *openAPI) follow(at *shape, path []string) (missing gap, lacks bool) {
	for i, step := range path {
		at = o.resolve(at)
		var values *shape
		switch {
		case at == nil:
			return gap{}, false
		case at.Type == "array" && step == authz.EachElement:
			at = at.Items
		case at.Type == "array":
			return gap{i, pathText(path[:i]) + " is a list; go through it with all() or exists()"}, true
		case at.Properties[step] != nil:
			at = at.Properties[step]
		case json.Unmarshal(at.AdditionalProperties, &values) == nil:
			at = values
		case at.Type != "object" && at.Type != "":
			return gap{i, pathText(path[:i]) + " is of the type " + at.Type + ", and has no fields"}, true
		case at.KeepsUnknown || len(at.Properties) == 0 || step == authz.EachElement:
			return gap{}, false
		default:
			return gap{i, fmt.Sprintf("correct %q; %s", step, document.Suggest(step, slices.Sorted(maps.Keys(at.Properties))))}, true
		}
	}
	return gap{}, false
}

// resolve follows a reference, which Kubernetes wraps in an allOf where it has a description.
func (o *openAPI) resolve(s *shape) *shape {
	if s != nil && len(s.AllOf) == 1 && s.AllOf[0] != nil && s.AllOf[0].Ref != "" {
		s = s.AllOf[0]
	}
	if s != nil && s.Ref != "" {
		return o.Components.Schemas[strings.TrimPrefix(s.Ref, "#/components/schemas/")]
	}
	return s
}
