package install

import (
	"fmt"
	"io"

	"sigs.k8s.io/yaml"

	"gatehouse.dev/gatehouse/internal/kube/manifest"
)

// unprunable returns a copy that Argo CD, Flux and Helm leave in the cluster
// when it is gone from their source.
func unprunable(o *object) *object {
	o = o.DeepCopy()
	annotate(o, "argocd.argoproj.io/sync-options", "Prune=false,Delete=false")
	annotate(o, "kustomize.toolkit.fluxcd.io/prune", "disabled")
	annotate(o, "helm.sh/resource-policy", "keep")
	return o
}

// WriteYAML writes the objects in an order that kubectl can apply, each
// baseline before the bindings. A Namespace is written if withNamespaces says
// so, or if a baseline gives it labels.
func (p *Plan) WriteYAML(w io.Writer, withNamespaces bool) error {
	var objects, baselines []*object
	for _, name := range p.namespaces {
		baseline, namespace := mergeBaselines(name, p.policy.Baselines()[name]), unprunable(namespaceObject(name))
		if len(baseline.labels) > 0 {
			namespace.SetLabels(baseline.labels)
		}
		if withNamespaces || len(baseline.labels) > 0 {
			objects = append(objects, namespace)
		}
		baselines = append(baselines, baseline.objects...)
	}
	objects = append(objects, baselines...)
	if p.mark != nil {
		objects = append(objects, unprunable(p.mark))
	}
	for _, o := range p.objects {
		if o.GetKind() == definitionKind {
			objects = append(objects, unprunable(o.object))
		} else {
			objects = append(objects, o.object)
		}
	}
	for _, o := range objects {
		text, err := yaml.Marshal(o.Object)
		if err != nil {
			return fmt.Errorf("encode %s: %w", manifest.Describe(o), err)
		}
		if _, err := fmt.Fprintf(w, "---\n%s", text); err != nil {
			return err
		}
	}
	return nil
}
