// Package recent saves work in a loop that goes over much the same things each turn.
package recent

// Map remembers the values that were asked for in the last turn, and no others.
// Its zero value is ready. It is not for concurrent use.
type Map[K comparable, V any] struct{ last, this map[K]V }

// Last returns a key's value from the last turn.
func (m *Map[K, V]) Last(key K) (V, bool) {
	value, known := m.last[key]
	return value, known
}

// Keep remembers a value for the next turn.
func (m *Map[K, V]) Keep(key K, value V) {
	if m.this == nil {
		m.this = make(map[K]V, len(m.last))
	}
	m.this[key] = value
}

// Get returns a key's value from the last turn, or else computes it, and keeps it.
func (m *Map[K, V]) Get(key K, compute func() V) V {
	value, known := m.Last(key)
	if !known {
		value = compute()
	}
	m.Keep(key, value)
	return value
}

// Turn forgets what has not been kept since the last call.
func (m *Map[K, V]) Turn() { m.last, m.this = m.this, nil }
