package authz

import (
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// priorityLevel gives tenants a level of their own, with a fair queue for each,
// so that they starve neither each other nor the cluster's controllers.
func (m *manifests) priorityLevel(shares int32) {
	m.objects = append(m.objects, &flowcontrolv1.PriorityLevelConfiguration{
		TypeMeta: flowType("PriorityLevelConfiguration"), ObjectMeta: m.meta("", m.instance.FlowControl()),
		Spec: flowcontrolv1.PriorityLevelConfigurationSpec{
			Type: flowcontrolv1.PriorityLevelEnablementLimited,
			// The same queues as Kubernetes gives to workloads.
			Limited: &flowcontrolv1.LimitedPriorityLevelConfiguration{
				NominalConcurrencyShares: &shares, LendablePercent: new(int32(50)),
				LimitResponse: flowcontrolv1.LimitResponse{
					Type:    flowcontrolv1.LimitResponseTypeQueue,
					Queuing: &flowcontrolv1.QueuingConfiguration{Queues: 128, HandSize: 6, QueueLengthLimit: 50},
				},
			},
		},
	})
}

// flowSchema sends the requests of the queued subjects, if there are any, to a priority level.
func (m *manifests) flowSchema(level string) {
	if len(m.queued) == 0 {
		return
	}
	everything := []string{all}
	rule := flowcontrolv1.PolicyRulesWithSubjects{
		ResourceRules:    []flowcontrolv1.ResourcePolicyRule{{Verbs: everything, APIGroups: everything, Resources: everything, Namespaces: everything, ClusterScope: true}},
		NonResourceRules: []flowcontrolv1.NonResourcePolicyRule{{Verbs: everything, NonResourceURLs: everything}},
	}
	for _, subject := range m.queued {
		rule.Subjects = append(rule.Subjects, flowSubject(subject))
	}
	m.objects = append(m.objects, &flowcontrolv1.FlowSchema{
		TypeMeta: flowType("FlowSchema"), ObjectMeta: m.meta("", m.instance.FlowControl()),
		Spec: flowcontrolv1.FlowSchemaSpec{
			PriorityLevelConfiguration: flowcontrolv1.PriorityLevelConfigurationReference{Name: level},
			// After Kubernetes' own components, before its catch-all schemas.
			MatchingPrecedence:  8000,
			DistinguisherMethod: &flowcontrolv1.FlowDistinguisherMethod{Type: flowcontrolv1.FlowDistinguisherMethodByUserType},
			Rules:               []flowcontrolv1.PolicyRulesWithSubjects{rule},
		},
	})
}

func flowType(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: flowcontrolv1.SchemeGroupVersion.String(), Kind: kind}
}

func flowSubject(subject rbacv1.Subject) flowcontrolv1.Subject {
	if subject.Kind == rbacv1.UserKind {
		return flowcontrolv1.Subject{Kind: flowcontrolv1.SubjectKindUser, User: &flowcontrolv1.UserSubject{Name: subject.Name}}
	}
	return flowcontrolv1.Subject{Kind: flowcontrolv1.SubjectKindGroup, Group: &flowcontrolv1.GroupSubject{Name: subject.Name}}
}
