package authn

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"

	"gatehouse.dev/gatehouse/internal/claimname"
	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/openid"
)

// credentialID leaves out the signature, which its holder could encode another way.
func credentialID(token *openid.Token) string {
	return "jwt:" + digest.Of(string(token.Payload())).Short()
}

// flattenClaims returns a payload in the form of Identity.Claims. A claim that
// is null, an object or an empty list is present, with no values.
func flattenClaims(payload []byte) (map[string][]string, error) {
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.UseNumber()
	var object map[string]any
	if err := decoder.Decode(&object); err != nil {
		return nil, err
	}
	claims := make(map[string][]string, len(object))
	flattenObject(claims, "", object)
	return claims, nil
}

func flattenObject(claims map[string][]string, parent string, object map[string]any) {
	for name, value := range object {
		pointer := parent + "/" + strings.ReplaceAll(strings.ReplaceAll(name, "~", "~0"), "/", "~1")
		claims[claimname.Key(pointer)] = scalars(value)
		if nested, ok := value.(map[string]any); ok {
			flattenObject(claims, pointer, nested)
		}
	}
}

func scalars(value any) []string {
	list, ok := value.([]any)
	if !ok {
		list = []any{value}
	}
	var values []string
	for _, item := range list {
		switch item := item.(type) {
		case string:
			values = append(values, item)
		case json.Number:
			values = append(values, item.String())
		case bool:
			values = append(values, strconv.FormatBool(item))
		}
	}
	return values
}
