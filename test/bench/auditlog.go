package main

import (
	"bufio"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	authnv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
)

// The log has loggedTenants tenants. Tenant team-N has the namespace team-N,
// and one member with the profile edit: the user agent-N of the source corp,
// who is in the group team-N. Half of the requests are by agent-0.
const (
	loggedRecords = 1_000_000
	loggedTenants = 200
)

// loggedRequest is a kind of request, and the stages that Gatehouse records for it.
type loggedRequest struct {
	verb, group, resource string
	// name has %d where each request is for another object.
	name, query string
	code        int32
	stages      []auditv1.Stage
}

func loggedRequests() []loggedRequest {
	read := []auditv1.Stage{auditv1.StageResponseComplete}
	write := []auditv1.Stage{auditv1.StageRequestReceived, auditv1.StageResponseComplete}
	watch := []auditv1.Stage{auditv1.StageResponseStarted, auditv1.StageResponseComplete}
	openWatch := []auditv1.Stage{auditv1.StageResponseStarted}
	return []loggedRequest{
		{"get", "", "configmaps", "settings", "", http.StatusOK, read},
		{"get", "", "pods", "web-%d", "", http.StatusOK, read},
		{"get", "", "secrets", "absent-%d", "", http.StatusNotFound, read},
		{"list", "", "pods", "", "?labelSelector=app%3Dweb&limit=500", http.StatusOK, read},
		{"watch", "apps", "deployments", "", "?allowWatchBookmarks=true&watch=true", http.StatusOK, watch},
		{"watch", "", "services", "", "?allowWatchBookmarks=true&watch=true", http.StatusOK, openWatch},
		{"update", "coordination.k8s.io", "leases", "leader", "?timeout=5s", http.StatusOK, write},
		{"patch", "apps", "deployments", "web", "?fieldManager=agent&force=true", http.StatusOK, write},
		{"delete", "batch", "jobs", "job-%d", "", http.StatusOK, write},
	}
}

// writeAuditLogs writes the same records to a plain file and to one in gzip.
func writeAuditLogs(plainPath, zippedPath string) error {
	plain, err := os.Create(plainPath)
	if err != nil {
		return err
	}
	defer plain.Close()
	zipped, err := os.Create(zippedPath)
	if err != nil {
		return err
	}
	defer zipped.Close()

	zipper := gzip.NewWriter(zipped)
	out := bufio.NewWriter(io.MultiWriter(plain, zipper))
	return errors.Join(writeRecords(out), out.Flush(), zipper.Close())
}

func writeRecords(out io.Writer) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	kinds := loggedRequests()
	written := 0
	for number := 0; ; number++ {
		kind := kinds[number%len(kinds)]
		event := kind.event(number)
		for _, stage := range kind.stages {
			event.Stage, event.ResponseStatus = stage, nil
			if stage != auditv1.StageRequestReceived {
				event.ResponseStatus = &metav1.Status{Code: kind.code}
			}
			err := encoder.Encode(event)
			written++
			if err != nil || written == loggedRecords {
				return err
			}
		}
	}
}

func (r loggedRequest) event(number int) *auditv1.Event {
	index := 0
	if number%2 == 1 {
		index = number / 2 % loggedTenants
	}
	tenant := fmt.Sprintf("team-%d", index)
	name := strings.Replace(r.name, "%d", fmt.Sprint(number), 1)
	api := "/api/v1"
	if r.group != "" {
		api = "/apis/" + r.group + "/v1"
	}
	path := strings.TrimSuffix(api+"/namespaces/"+tenant+"/"+r.resource+"/"+name, "/")
	at := metav1.NewMicroTime(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(number) * 10 * time.Millisecond))
	upstream := "gatehouse:tenant:" + tenant

	return &auditv1.Event{
		TypeMeta: metav1.TypeMeta{Kind: "Event", APIVersion: auditv1.SchemeGroupVersion.String()},
		Level:    auditv1.LevelMetadata, AuditID: uuid.NewUUID(),
		Verb: r.verb, RequestURI: path + r.query,
		User:             authnv1.UserInfo{Username: fmt.Sprintf("corp:agent-%d", index), Groups: []string{tenant}},
		ImpersonatedUser: &authnv1.UserInfo{Username: upstream, Groups: []string{upstream + ":edit", "gatehouse:tenants"}},
		SourceIPs:        []string{"192.0.2.1"}, UserAgent: "agent/v1.0.0 (linux/amd64) kubernetes/0123abc",
		ObjectRef:                &auditv1.ObjectReference{APIGroup: r.group, APIVersion: "v1", Resource: r.resource, Namespace: tenant, Name: name},
		RequestReceivedTimestamp: at, StageTimestamp: at,
		Annotations: map[string]string{
			"authorization.k8s.io/decision": "allow", "gatehouse.dev/credential-id": "0123456789abcdef",
			"gatehouse.dev/tenant": tenant, "gatehouse.dev/profile": "edit",
		},
	}
}
