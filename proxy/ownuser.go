package proxy

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// ownUserLifetime is how long a credential that is replaced by one of another
// name goes unnoticed.
const ownUserLifetime = time.Minute

// ownUser learns who Gatehouse's credential is to the apiserver. The
// configuration need not say so, and a caller who went upstream under that name
// would have all of Gatehouse's rights. The zero value is ready to use.
type ownUser struct {
	known   atomic.Pointer[knownUser]
	flights singleflight.Group
}

type knownUser struct {
	name  string
	until time.Time
}

// name returns "" if the apiserver is one that does not say.
func (u *ownUser) name(ctx context.Context, client *kube.Client) (string, error) {
	if known := u.known.Load(); known != nil && time.Now().Before(known.until) {
		return known.name, nil
	}
	_, err, _ := u.flights.Do("", func() (any, error) { return nil, u.ask(ctx, client) })
	if err != nil {
		return "", wire.Refuse(http.StatusServiceUnavailable, "the apiserver did not say who Gatehouse's own credential is, which this request needs; try again").Because(err).Retryable()
	}
	return u.known.Load().name, nil
}

func (u *ownUser) ask(ctx context.Context, client *kube.Client) error {
	// Others may be waiting for this answer after its first caller has left.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reviewTimeout)
	defer cancel()
	version := authenticationv1.SchemeGroupVersion.String()
	question := &authenticationv1.SelfSubjectReview{TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "SelfSubjectReview"}}
	review, err := kube.Create(ctx, client, "/apis/"+version+"/selfsubjectreviews", question)
	known := &knownUser{until: time.Now().Add(ownUserLifetime)}
	switch {
	case err == nil && authn.CheckName(review.Status.UserInfo.Username) != nil:
		// No request goes upstream under such a name, which may be too long to keep.
	case err == nil:
		known.name = review.Status.UserInfo.Username
	case !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err):
		return err
	}
	u.known.Store(known)
	return nil
}

// ownUserRefusal returns why nobody may go upstream under a name, or "".
func (b *backend) ownUserRefusal(ctx context.Context, name string) (string, error) {
	own, err := b.ownUser.name(ctx, b.cluster.Client)
	if err != nil || name != own {
		return "", err
	}
	return "it would go upstream as " + name + ", and that is the name of Gatehouse's own credential", nil
}
