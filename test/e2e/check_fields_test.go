package e2e

import (
	"fmt"
	"regexp"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestCheckLiveHoldsEachFieldAgainstTheSchemas(t *testing.T) {
	t.Parallel()
	group := testbed.Name("fields") + ".example.com"
	bed.Cluster.Kubectl.Input(fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                size: {type: integer}
                free: {type: object, x-kubernetes-preserve-unknown-fields: true}
`, group), "create", "-f", "-").OK(t)
	testbed.Eventually(t, func() error { return bed.Cluster.Kubectl.Run("get", "--raw", "/openapi/v3/apis/"+group+"/v1").Err() })

	cases := []struct{ group, resources, expression, want string }{
		{"", "pods", "object.spec.containers.all(c, c.securityContext.runAsNonRoot && c.resources.limits.cpu != '')", ""},
		{"", "pods", "object.metadata.labels['any'] == oldObject.spec.containers[0].name", ""},
		{"", "pods", "object.spec.containers.all(c, c.imgae != '')", `FAIL .*object.spec.containers\[\].imgae.*\n.*did you mean "image"`},
		{"", "pods", "object.spec.containers.image != ''", `FAIL .*\n.*object.spec.containers is a list`},
		{"", "pods", "!has(object.spec.hostNetwrok) || !object.spec.hostNetwrok", `warn .*never finds it`},
		{"", "pods", "object.?spec.nodeNmae.orValue('') == ''", `warn .*never finds it`},
		{"", "pods", "has(object.spec.nodeName) && oldObject.spec.nodeNmae == ''", `FAIL .*nodeNmae`},
		{"", "pods, secrets", "object.spec.nodeName == ''", `warn .*not a field of secrets v1, so it fails for those`},
		{"", "pods, secrets", "object.kind != 'Pod' || object.spec.nodeName == ''", ""},
		{"", "servcies", "object.spec.type == ''", `warn .*is for no resource that the cluster serves`},
		{"apps", "deployments/scale", "object.spec.replicas < 5", ""},
		{"apps", "deployments/scale", "object.spec.replcias < 5", `FAIL .*replcias`},
		{group, "widgets", "object.spec.size < 5 && object.spec.free.any.thing && object.metadata.name != ''", ""},
		{group, "widgets", "object.spec.szie < 5", `FAIL .*szie`},
		{group, "widgets", "object.spec.size.max < 5", `FAIL .*\n.*is of the type integer`},
	}
	var guards string
	for i, c := range cases {
		guards += fmt.Sprintf("\n---\n{apiVersion: gatehouse.dev/v1, kind: Guard, metadata: {name: g%d}, spec: {rules: [{apiGroups: [%q], resources: [%s], checks: [{expression: %q}]}]}}\n",
			i, c.group, c.resources, c.expression)
	}
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: guards})
	testbed.Check(t, g.Apply())
	printed := g.Run("check", "--live").Stdout
	for i, c := range cases {
		finding := regexp.MustCompile(fmt.Sprintf(`(?m)^.* guard g%d .*\n.*`, i)).FindString(printed)
		if (finding == "") != (c.want == "") || !regexp.MustCompile(c.want).MatchString(finding) {
			t.Errorf("%s: got %q, want %s", c.expression, finding, c.want)
		}
	}
}
