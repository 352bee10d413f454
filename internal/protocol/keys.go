package protocol

// KeysPath takes a KeysRequest by POST from any verified caller, and answers
// with a KeysResponse or an Error. By it clients follow a rotation.
const KeysPath = Prefix + "keys"

const (
	// ServingCAPrefix starts the common name of Gatehouse's own serving CA.
	ServingCAPrefix = "Gatehouse serving CA "
	// SignedTokenPrefix starts the tokens that the signing key signs.
	SignedTokenPrefix = "gatehouse_signed_"
)

// KeysRequest says how far a client has followed.
type KeysRequest struct {
	// Trusts are the pins of the CAs of Gatehouse's own that the client trusts.
	Trusts []string `json:"trusts,omitempty"`
}

// KeysResponse says what is left for a client to do.
type KeysResponse struct {
	// Renew means that the request's credential is from a key that is on its way out.
	Renew bool `json:"renew,omitempty"`
	// ServingCA is the PEM certificate to trust from now on, if Gatehouse has its own CA.
	ServingCA string `json:"servingCA,omitempty"`
	// OutgoingCA is, during an overlap, the pin of the CA that is still needed beside it.
	OutgoingCA string `json:"outgoingCA,omitempty"`
	// ReplacedCAs are the pins of the CAs to trust no longer.
	ReplacedCAs []string `json:"replacedCAs,omitempty"`
}
