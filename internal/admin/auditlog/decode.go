package auditlog

import (
	"bytes"
	"cmp"
	"errors"
	"regexp"

	jsoniter "github.com/json-iterator/go"
)

var (
	errNotARecord = errors.New("not an audit record")
	errDamaged    = errors.New("it is not a whole record")
	errPrefixed   = errors.New("the record follows text that is not a known prefix")
	errIncomplete = errors.New("the record has no requestURI")
)

// fastJSON is the decoder that Kubernetes' libraries already link. With
// encoding/json, reading a log takes three times as long.
var fastJSON = jsoniter.Config{CaseSensitive: true}.Froze()

// knownPrefix matches what may precede a record on its line. Any other text
// may be a log message that quotes a stranger, who could forge a record in it.
var knownPrefix = regexp.MustCompile(`^(` +
	`(\[pod/\S+\] )?(\d{4}-\d\d-\d\dT\S+ (std(out|err) F )?)?` + // kubectl logs --prefix --timestamps, and a node's files
	`|(\S+ +\d+ [\d:.]+|\d{4}-\d\d-\d\dT\S+) \S+ [^\s:]+: ` + // journalctl and syslog
	`|[\w.-]+ +\| ` + // docker compose logs
	`)$`)

// decode reads the Event or EventList on a line. It returns errNotARecord for a
// line that has nothing to do with auditing.
func decode(line []byte, e *event) error {
	start := bytes.IndexByte(line, '{')
	if start < 0 || (start > 0 && !knownPrefix.Match(line[:start])) {
		return ifMeantAsRecord(line, errPrefixed)
	}
	line = line[start:]

	*e = event{}
	err := fastJSON.Unmarshal(line, e)
	if err == nil && e.isAudit() {
		return nil
	}
	if err != nil {
		cutEarly := bytes.HasPrefix([]byte(`{"kind":"Event","apiVersion":"audit.k8s.io/`), line)
		if cutEarly {
			return errDamaged
		}
		return ifMeantAsRecord(line, errDamaged)
	}

	// Docker's files and `journalctl -o json` hold the line as a string.
	var envelope struct {
		Log     string `json:"log"`
		Message string `json:"MESSAGE"`
	}
	err = fastJSON.Unmarshal(line, &envelope)
	inner := cmp.Or(envelope.Log, envelope.Message)
	if err != nil || inner == "" {
		return ifMeantAsRecord(line, errDamaged)
	}
	return decode([]byte(inner), e)
}

// ifMeantAsRecord returns the problem if the line has a part of a record.
func ifMeantAsRecord(line []byte, problem error) error {
	for _, part := range []string{`"audit.k8s.io/`, `"auditID":`, `"stageTimestamp":`} {
		if !bytes.Contains(line, []byte(part)) {
			continue
		}
		if errors.Is(problem, errPrefixed) && !bytes.Contains(line, []byte(`{"kind":"Event`)) {
			return errDamaged
		}
		return problem
	}
	return errNotARecord
}
