package servertest

import (
	"encoding/json"
	"net/http"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Secrets returns the stored Secrets, in order of name.
func (a *APIServer) Secrets() *corev1.SecretList {
	a.mu.Lock()
	defer a.mu.Unlock()
	list := &corev1.SecretList{Items: slices.Clone(a.secrets)}
	list.APIVersion, list.Kind = "v1", "SecretList"
	slices.SortFunc(list.Items, func(a, b corev1.Secret) int { return strings.Compare(a.Name, b.Name) })
	return list
}

// AddSecrets stores Secrets, each in place of any other of its name.
func (a *APIServer) AddSecrets(secrets ...corev1.Secret) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, secret := range secrets {
		a.secrets = append(slices.DeleteFunc(a.secrets, func(old corev1.Secret) bool { return old.Name == secret.Name }), secret)
	}
}

// serveSecrets creates, gets and lists, for one namespace and one writer.
func (a *APIServer) serveSecrets(w http.ResponseWriter, r *http.Request) {
	out, list, name := json.NewEncoder(w), a.Secrets(), path.Base(r.URL.Path)
	switch at := slices.IndexFunc(list.Items, func(s corev1.Secret) bool { return s.Name == name }); {
	case r.Method == http.MethodPost:
		var secret corev1.Secret
		_ = json.NewDecoder(r.Body).Decode(&secret)
		secret.Namespace = path.Base(path.Dir(r.URL.Path))
		a.AddSecrets(secret)
		_ = out.Encode(secret)
	case name == "secrets":
		label, value, exact := strings.Cut(r.URL.Query().Get("labelSelector"), "=")
		list.Items = slices.DeleteFunc(list.Items, func(s corev1.Secret) bool {
			otherValue := exact && s.Labels[label] != value
			return s.Labels[label] == "" || otherValue
		})
		_ = out.Encode(list)
	case at >= 0:
		_ = out.Encode(list.Items[at])
	default:
		status := apierrors.NewNotFound(corev1.Resource("secrets"), name).Status()
		status.APIVersion, status.Kind = "v1", "Status"
		w.WriteHeader(http.StatusNotFound)
		_ = out.Encode(status)
	}
}
