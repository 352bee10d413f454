// Package recent saves work in a loop that goes over much the same things each turn.
package recent

import "maps"

// Map remembers the values that were asked for in the last turn or in this one,
// and no others. Its zero value is ready. It is not for concurrent use.
type Map[K comparable, V any] struct {
	entries map[K]*entry[V]
	turn    uint64
	// kept counts the entries of this turn.
	kept int
}

type entry[V any] struct {
	value V
	// turn is the last in which it was kept.
	turn uint64
}

// Last returns the value that was last kept for a key.
func (m *Map[K, V]) Last(key K) (value V, known bool) {
	e := m.entries[key]
	if e == nil {
		return value, false
	}
	return e.value, true
}

// Keep remembers a value for the next turn.
func (m *Map[K, V]) Keep(key K, value V) {
	e := m.entries[key]
	if e != nil {
		e.value = value
		m.renew(e)
		return
	}
	if m.entries == nil {
		m.entries = map[K]*entry[V]{}
	}
	m.entries[key] = &entry[V]{value, m.turn}
	m.kept++
}

// Get returns a key's last value, or else computes it, and keeps it.
func (m *Map[K, V]) Get(key K, compute func() V) V {
	e := m.entries[key]
	if e != nil {
		m.renew(e)
		return e.value
	}
	value := compute()
	m.Keep(key, value)
	return value
}

func (m *Map[K, V]) renew(e *entry[V]) {
	if e.turn != m.turn {
		e.turn = m.turn
		m.kept++
	}
}

// Turn forgets what has not been kept since the last call.
func (m *Map[K, V]) Turn() {
	if m.kept < len(m.entries) {
		maps.DeleteFunc(m.entries, func(_ K, e *entry[V]) bool { return e.turn != m.turn })
	}
	m.turn++
	m.kept = 0
}
