// Package keyring keeps the three keys that can be rotated: the key that signs
// tokens, the client CA and the serving CA.
//
// A rotation writes the key's one record three times, so a crash leaves it whole:
//
//  1. Old and new are both accepted, and the old one still issues.
//  2. Once every replica has answered, the new one is handed out.
//  3. The new one is alone.
//
// In the first two steps the record has format 2. A version that knows only one
// key then refuses to start, and does not go on to accept the old key for ever.
//
// It trusts the store. It guarantees that a running server takes over only keys
// that a rotation made from its own, and never those of an emptied state.
package keyring
