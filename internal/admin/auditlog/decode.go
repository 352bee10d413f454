package auditlog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"regexp"

	jsoniter "github.com/json-iterator/go"
)

var (
	errNotARecord = errors.New("not an audit record")
	errDamaged    = errors.New("it is not a whole record")
	errPrefixed   = errors.New("the record follows text that is not a known prefix")
	errWrongType  = errors.New("a field has another type than in an audit.k8s.io Event")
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
	wrapped, err := decodeOuter(line, e)
	if wrapped == "" {
		return err
	}
	// Only once, since each wrapping would hold another copy of the line.
	_, err = decodeOuter([]byte(wrapped), e)
	return err
}

// decodeOuter also returns the line that this one wraps, if any.
func decodeOuter(line []byte, e *event) (wrapped string, err error) {
	start := bytes.IndexByte(line, '{')
	if start < 0 || (start > 0 && !knownPrefix.Match(line[:start])) {
		return "", ifMeantAsRecord(line, errPrefixed)
	}
	line = line[start:]

	*e = event{}
	err = fastJSON.Unmarshal(line, e)
	if err != nil {
		return "", whyUndecodable(line)
	}
	if e.isAudit() {
		return "", nil
	}

	// Docker's files and `journalctl -o json` hold the line as a string.
	var envelope struct {
		Log     string `json:"log"`
		Message string `json:"MESSAGE"`
	}
	err = fastJSON.Unmarshal(line, &envelope)
	if err == nil {
		wrapped = cmp.Or(envelope.Log, envelope.Message)
	}
	return wrapped, ifMeantAsRecord(line, errDamaged)
}

func whyUndecodable(line []byte) error {
	cutEarly := bytes.HasPrefix([]byte(`{"kind":"Event","apiVersion":"audit.k8s.io/`), line)
	switch {
	case cutEarly:
		return errDamaged
	case json.Valid(line):
		return ifMeantAsRecord(line, errWrongType)
	}
	return ifMeantAsRecord(line, errDamaged)
}

// eachItem calls add for the items of an EventList, and returns the last problem.
func eachItem(items []byte, add func(*event) error) error {
	if len(items) == 0 {
		return nil
	}
	var problem error
	var item event
	iterator := jsoniter.ParseBytes(fastJSON, items)
	iterator.ReadArrayCB(func(iterator *jsoniter.Iterator) bool {
		item = event{}
		err := fastJSON.Unmarshal(iterator.SkipAndReturnBytes(), &item)
		if err != nil {
			problem = errWrongType
			return true
		}
		problem = cmp.Or(add(&item), problem)
		return true
	})
	if iterator.Error != nil {
		return errWrongType
	}
	return problem
}

// formatAdvice says what to do with a file that starts with this line, if the
// line shows what else the file is.
func formatAdvice(first []byte) string {
	switch {
	case string(first) == "[" || bytes.HasPrefix(first, []byte("[{")):
		return "this is a JSON array, so pass it through `jq -c '.[]'`"
	case string(first) == "{":
		return "this is indented JSON, so pass it through `jq -c .`"
	case bytes.Contains(first, []byte("}\r{")):
		return "its lines end in CR, so save it with LF"
	}
	return ""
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
