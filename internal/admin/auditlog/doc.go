// Package auditlog reads the requests in audit logs: Gatehouse's own, and the
// apiserver's.
//
// It trusts nothing in a log, so every string of a Record is a stranger's text
// and must be escaped wherever it is shown. It guarantees that a request is
// handed over once, however many stages were recorded, that a line which
// cannot be read is counted, and that memory does not grow with the log.
package auditlog
