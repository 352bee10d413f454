package auditlog

import (
	"errors"
	"fmt"
	"strings"
)

// maxExamples is how many unreadable lines a Summary names.
const maxExamples = 3

// Summary says what a Read found.
type Summary struct {
	// Records counts every stage, and Requests what was handed over.
	Records, Requests int
	// CountedRefusals were past Gatehouse's quota, and have no records of their own.
	CountedRefusals int
	// OtherLines have nothing to do with auditing, as a server's own messages.
	OtherLines int
	// Unreadable lines look like records, and could not be read.
	Unreadable int
	// Cut names the gzip files that end too early.
	Cut []string

	examples []string
	// untimed counts the records whose time could not be read.
	untimed int
	// advice is for logs that turn out to have no record.
	advice string
}

func (s *Summary) noteUnreadable(file string, line int, problem error) {
	s.Unreadable++
	if len(s.examples) < maxExamples {
		s.examples = append(s.examples, fmt.Sprintf("%s:%d: %v", file, line, problem))
	}
}

// Warnings says what the logs may have held beyond the requests handed over.
func (s Summary) Warnings() []string {
	var warnings []string
	for _, file := range s.Cut {
		warnings = append(warnings, file+" is cut short, and was read as far as it goes")
	}
	if s.Unreadable > 0 {
		warnings = append(warnings, fmt.Sprintf("skipped %s (%s)", count(s.Unreadable, "unreadable line"), s.listExamples()))
	}
	if s.OtherLines > 0 {
		warnings = append(warnings, fmt.Sprintf("skipped %s with no audit record", count(s.OtherLines, "line")))
	}
	if s.untimed > 0 {
		warnings = append(warnings, fmt.Sprintf("read %s as having no time, since requestReceivedTimestamp is not like 2026-01-02T15:04:05Z", count(s.untimed, "record")))
	}
	if s.CountedRefusals > 0 {
		warnings = append(warnings, fmt.Sprintf("the log only counts %s past the quota, and does not say what was asked", count(s.CountedRefusals, "refusal")))
	}
	return warnings
}

func (s Summary) listExamples() string {
	text := strings.Join(s.examples, "; ")
	if s.Unreadable > len(s.examples) {
		text += "; and more"
	}
	return text
}

// checkNotForeign keeps a file of another kind from passing as a log of no requests.
func (s Summary) checkNotForeign() error {
	warnings := s.Warnings()
	if s.Records > 0 || len(warnings) == 0 {
		return nil
	}
	if s.advice != "" {
		return errors.New("found no audit record: a log has one on each line; " + s.advice)
	}
	return errors.New("found no audit record: " + strings.Join(warnings, ", and ") +
		"; a log has one audit.k8s.io Event of JSON on each line, as `jq -c` writes it, and is plain or gzip")
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
