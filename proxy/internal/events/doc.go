// Package events reads and writes the events of a Kubernetes watch, in JSON and
// in protobuf.
//
// An event stays as the apiserver encoded it. Only its type, resourceVersion and
// namespace are read, so one codec serves every kind. A Table is the exception:
// its columns are taken out of the first event, to be given to each client.
package events
