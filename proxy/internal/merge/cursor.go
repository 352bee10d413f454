package merge

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"strings"

	"gatehouse.dev/gatehouse/proxy/internal/events"
)

// tokenPrefix tells Gatehouse's continue tokens from the apiserver's.
const tokenPrefix = "gatehouse1."

// cursor is where a merged list goes on.
type cursor struct {
	// Version is the resourceVersion that every slice is read at.
	Version string `json:"rv"`
	Slice   int    `json:"slice"`
	// Continue is the apiserver's token within that slice, and Skip the number
	// of items after it that the caller already has.
	Continue string `json:"continue,omitempty"`
	Skip     int64  `json:"skip,omitempty"`
}

// token binds the cursor to the caller, the query and the slices.
func (r *Read) token(c cursor) string {
	payload, _ := json.Marshal(c) // strings and numbers always encode
	text := base64.RawURLEncoding.EncodeToString(payload)
	return tokenPrefix + text + "." + r.signature(text)
}

func (r *Read) signature(payload string) string {
	bound := digestOf(r.Caller, r.resourceName(), r.Request.Namespace,
		r.Query.Get("labelSelector"), r.Query.Get("fieldSelector"), fingerprint(r.Slices).String(), payload)
	mac := hmac.New(sha256.New, r.Key)
	mac.Write(bound[:])
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

func (r *Read) cursor(token string) (cursor, error) {
	var c cursor
	rest, ours := strings.CutPrefix(token, tokenPrefix)
	text, signature, _ := strings.Cut(rest, ".")
	if !ours || !hmac.Equal([]byte(signature), []byte(r.signature(text))) {
		return c, errForeignToken()
	}
	payload, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || json.Unmarshal(payload, &c) != nil || c.Slice < 0 || c.Slice >= len(r.Slices) || c.Skip < 0 {
		return cursor{}, errForeignToken()
	}
	return c, nil
}

// versionOfToken returns the version of a list that the apiserver continues by
// itself. It is zero for a first page, and for a token that does not show it.
func (r *Read) versionOfToken() (uint64, error) {
	token := r.Query.Get("continue")
	if strings.HasPrefix(token, tokenPrefix) {
		return 0, errForeignToken()
	}
	var shown struct {
		Version uint64 `json:"rv"`
	}
	if payload, err := base64.RawURLEncoding.DecodeString(token); err == nil {
		_ = json.Unmarshal(payload, &shown) // the apiserver judges the token
	}
	return shown.Version, nil
}

func errForeignToken() error {
	return &events.Gone{Reason: events.ForeignToken, Message: "the continue token was not issued for this caller, query and set of grants"}
}
