package audit

import (
	"encoding/json"
	"strconv"
	"time"
)

// appendEvent appends the record as one line. Every request pays for this, so
// it writes the fixed layout directly rather than by reflection; the tests
// decode the result strictly into the apiserver's own Event type.
func (r *Record) appendEvent(b []byte, stage string, now time.Time) []byte {
	b = append(b, recordStart+`"apiVersion":"audit.k8s.io/v1","level":"Metadata"`...)
	b = appendField(b, "auditID", r.ID)
	b = appendField(b, "stage", stage)
	b = appendField(b, "requestURI", r.URI)
	b = appendField(b, "verb", r.Verb)

	b = append(b, `,"user":{`...)
	if r.user == nil {
		b = appendField(b, "username", "system:anonymous")
	} else {
		b = appendField(b, "username", r.user.String())
		before := len(b)
		b = appendList(b, "groups", r.user.Groups)
		r.groupBytes += len(b) - before
	}
	b = append(b, '}')
	if r.AsUser != "" {
		b = append(b, `,"impersonatedUser":{`...)
		b = appendField(b, "username", r.AsUser)
		b = append(appendList(b, "groups", r.AsGroups), '}')
	}

	b = append(b, `,"sourceIPs":[`...)
	for _, addr := range r.Addresses {
		b = append(addr.WithZone("").AppendTo(append(comma(b), '"')), '"')
	}
	b = appendField(append(b, ']'), "userAgent", r.UserAgent)
	b = r.Object.append(b)

	if stage != stageReceived {
		b = strconv.AppendInt(append(b, `,"responseStatus":{"metadata":{},"code":`...), int64(r.Code), 10)
		b = append(appendField(b, "message", r.Refusal), '}')
	}
	b = appendTime(append(b, `,"requestReceivedTimestamp":"`...), r.Received)
	b = appendTime(append(b, `","stageTimestamp":"`...), now)
	return append(r.appendAnnotations(append(b, '"')), "}\n"...)
}

func (o *ObjectRef) append(b []byte) []byte {
	if o.Resource == "" {
		return b
	}
	b = append(b, `,"objectRef":{`...)
	b = appendField(b, "resource", o.Resource)
	b = appendField(b, "namespace", o.Namespace)
	b = appendField(b, "name", o.Name)
	b = appendField(b, "apiGroup", o.APIGroup)
	b = appendField(b, "apiVersion", o.APIVersion)
	b = appendField(b, "subresource", o.Subresource)
	return append(b, '}')
}

func (r *Record) appendAnnotations(b []byte) []byte {
	b = append(b, `,"annotations":{`...)
	switch {
	case r.Allowed:
		b = appendField(b, "authorization.k8s.io/decision", "allow")
	case r.Refusal != "":
		b = appendField(b, "authorization.k8s.io/decision", "forbid")
	}
	b = appendField(b, "gatehouse.dev/tenant", r.Tenant)
	b = appendField(b, "gatehouse.dev/profile", r.Profile)
	if r.user != nil {
		b = appendField(b, "gatehouse.dev/credential-id", r.user.CredentialID)
		b = appendField(b, "gatehouse.dev/email", r.user.Email)
	}
	for _, a := range r.annotations {
		b = appendString(append(appendString(comma(b), a.key), ':'), a.value)
	}
	return append(b, '}')
}

// appendTime appends metav1.RFC3339Micro. Package time has a fast path only for whole seconds.
func appendTime(b []byte, t time.Time) []byte {
	b = t.UTC().AppendFormat(b, time.RFC3339)
	zone := len(b) - 1
	// The leading 1 keeps the zeros, and then becomes the point.
	b = strconv.AppendInt(b[:zone], 1e6+int64(t.Nanosecond()/1e3), 10)
	b[zone] = '.'
	return append(b, 'Z')
}

// appendField appends a member with a constant key, unless its value is empty.
func appendField(b []byte, key, value string) []byte {
	if value == "" {
		return b
	}
	return appendString(appendKey(b, key), value)
}

func appendList(b []byte, key string, values []string) []byte {
	if len(values) == 0 {
		return b
	}
	b = append(appendKey(b, key), '[')
	for _, value := range values {
		b = appendString(comma(b), value)
	}
	return append(b, ']')
}

func appendKey(b []byte, key string) []byte {
	return append(append(append(comma(b), '"'), key...), '"', ':')
}

func comma(b []byte) []byte {
	if last := b[len(b)-1]; last == '{' || last == '[' {
		return b
	}
	return append(b, ',')
}

// appendString leaves anything but plain ASCII to encoding/json.
func appendString(b []byte, s string) []byte {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			quoted, _ := json.Marshal(s) // a string always encodes
			return append(b, quoted...)
		}
	}
	return append(append(append(b, '"'), s...), '"')
}
