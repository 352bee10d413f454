package document

import (
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// setScalar reads text as the type of out asks, not as YAML would guess.
func setScalar(out reflect.Value, text string) error {
	if out.Kind() == reflect.String {
		out.SetString(text)
		return nil
	}
	text = strings.TrimSpace(text)
	switch {
	case out.Type() == reflect.TypeFor[time.Time]():
		t, err := parseTime(text)
		out.Set(reflect.ValueOf(t))
		return err
	case out.Type() == reflect.TypeFor[time.Duration]():
		d, err := ParseDuration(text)
		out.SetInt(int64(d))
		return err
	case out.Kind() == reflect.Bool:
		switch strings.ToLower(text) {
		case "true", "yes", "on":
			out.SetBool(true)
		case "false", "no", "off":
			out.SetBool(false)
		default:
			return fmt.Errorf("%q is neither true nor false; write one of those", text)
		}
		return nil
	case out.CanInt():
		n, err := parseInt(text)
		if err != nil || out.OverflowInt(n) {
			return fmt.Errorf("%q is not a whole number in range; write digits alone, such as 200", text)
		}
		out.SetInt(n)
		return nil
	}
	return fmt.Errorf("a %s cannot be read from YAML", out.Type())
}

func parseInt(text string) (int64, error) {
	n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
	if err == nil {
		return n, nil
	}
	// Helm prints large integers as 3.145728e+06. Plain 1.000 stays an
	// error, since it is a thousand to half of the world.
	f, floatErr := strconv.ParseFloat(text, 64)
	exact := floatErr == nil && f == math.Trunc(f) && math.Abs(f) < 1<<53
	if exact && strings.Contains(text, "e+") {
		return int64(f), nil
	}
	return 0, err
}

// ParseDuration reads a Go duration that may start with whole days, such as
// 90s, 30d or 1d12h. Negative durations are refused.
func ParseDuration(text string) (time.Duration, error) {
	const day = 24 * time.Hour
	invalid := fmt.Errorf("%q is not a duration; write a number and a unit, such as 90s, 15m, 12h or 30d", text)
	var total time.Duration
	if days, rest, ok := strings.Cut(text, "d"); ok {
		n, err := strconv.ParseUint(days, 10, 64)
		if err != nil || n > math.MaxInt64/uint64(day) {
			return 0, invalid
		}
		total = time.Duration(n) * day
		if rest == "" {
			return total, nil
		}
		text = rest
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || total+d < 0 {
		return 0, invalid
	}
	return total + d, nil
}

// parseTime reads a date that starts with its year or names its month. Without
// a zone it is UTC.
func parseTime(text string) (time.Time, error) {
	for _, date := range []string{"2006-1-2", "2006/1/2", "2 Jan 2006", "2 January 2006", "Jan 2, 2006", "January 2, 2006"} {
		for _, clock := range []string{"", "T15:04:05", " 15:04:05", "T15:04", " 15:04"} {
			for _, zone := range []string{"", "Z07:00", " Z07:00", "Z0700", " Z0700", " UTC"} {
				t, err := time.Parse(date+clock+zone, strings.ToUpper(text))
				// The zero time means "never" to the code that reads it.
				if err == nil && t.Year() >= 1970 {
					return t.UTC(), nil
				}
			}
		}
	}
	const remedy = "write year-month-day, such as 2027-01-31 or 2027-01-31T17:00:00Z"
	parts := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune("/.-", r) })
	if len(parts) >= 3 && len(parts[0]) <= 2 {
		return time.Time{}, fmt.Errorf("%q is ambiguous, since day and month come in either order; %s", text, remedy)
	}
	return time.Time{}, fmt.Errorf("%q is not a date; %s", text, remedy)
}
