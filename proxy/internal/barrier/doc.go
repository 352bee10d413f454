// Package barrier tells whether a client's resourceVersion is from before a
// change of what that client sees. Such a client must list again, whichever
// replica it comes to, and after a restart too.
//
// What a read covers is decided by a few keys, each with a digest: the policy's
// views, and the namespaces that the apiserver refuses. Every replica keeps a
// record of its digests in the state.
//
//   - When a digest changes, the replica ends the watches that it affects, and then
//     records the cluster's current version as that key's barrier. A watch resumes
//     only from beyond the barriers of its keys, in every replica's record.
//   - While two replicas have different digests for a key, nothing resumes under it.
//   - A replica that has stopped, or does not answer, is retired by another, which
//     takes over its barriers and raises one wherever their digests differed.
//   - Records travel with a delay, so a recent resume is judged again when one arrives.
//
// Keys are hashed into a fixed number of buckets, which bounds a record. Two
// keys in one bucket cost a needless 410, and never a missed one.
//
// The records also tell whether this process is the only one that can have sent
// a version, which package feed needs to know. The package trusts the state.
package barrier
