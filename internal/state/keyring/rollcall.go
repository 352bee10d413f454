package keyring

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/state"
)

const (
	// callRecord changes when a command wants every replica to answer.
	callRecord    = "keys/call"
	answersPrefix = "keyholders/"
	// answerTime is how long a command waits for a replica.
	answerTime = 10 * time.Second
	// saveUsesEvery bounds what a killed replica forgets.
	saveUsesEvery = time.Minute
	stopTimeout   = time.Second
)

// answer is a replica's record. It is written when something changes, so it
// shows that the replica is alive only just after a call.
type answer struct {
	Replica string         `json:"replica"`
	Call    string         `json:"call,omitempty"`
	Steps   map[Key]string `json:"steps,omitempty"`
	Uses    map[Key]Uses   `json:"uses,omitempty"`
	Stopped bool           `json:"stopped,omitempty"`
}

func answerKey(replica string) string { return answersPrefix + digest.Of(replica).Short() }

// Answer tells commands which keys this replica has and who uses them, until
// ctx ends. A replica that restarts under its name takes over its record.
func (h *Holder) Answer(ctx context.Context, replica string) {
	var earlier answer
	if value, err := h.store.Get(ctx, answerKey(replica)); err == nil {
		_ = json.Unmarshal(value, &earlier) // without it, more callers are listed as behind
	}
	ticker := time.NewTicker(saveUsesEvery)
	defer ticker.Stop()
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			h.sayStopped(ctx, answer{Replica: replica, Uses: h.uses.take(earlier.Uses), Stopped: true})
			return
		case <-ticker.C:
			if !h.uses.hasUnsaved() {
				continue
			}
		case <-h.changed:
		case <-retry:
		}
		retry = nil
		if h.answer(replica, earlier.Uses).save(ctx, h.store) != nil {
			retry = time.After(retryAfter) // the outage is logged by those who read
		}
	}
}

func (h *Holder) answer(replica string, earlier map[Key]Uses) answer {
	h.mu.Lock()
	defer h.mu.Unlock()
	current := answer{Replica: replica, Call: h.call, Steps: map[Key]string{}, Uses: h.uses.take(earlier)}
	for _, key := range Keys() {
		if ring := h.Ring(key); ring != nil {
			current.Steps[key] = ring.step()
		}
	}
	return current
}

func (h *Holder) sayStopped(ctx context.Context, last answer) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	_ = last.retire(ctx, h.store) // the next command waits for it once, and says so
}

func (a answer) save(ctx context.Context, store state.Store) error {
	value, err := json.Marshal(a)
	if err != nil {
		return err
	}
	return store.Put(ctx, answerKey(a.Replica), value)
}

// retire keeps the record of a replica that has gone only for its uses.
func (a answer) retire(ctx context.Context, store state.Store) error {
	if len(a.Uses) > 0 {
		return answer{Replica: a.Replica, Uses: a.Uses, Stopped: true}.save(ctx, store)
	}
	err := store.Delete(ctx, answerKey(a.Replica))
	if errors.Is(err, state.ErrNotFound) {
		return nil
	}
	return err
}

// Roll is the replicas' answers to one call.
type Roll struct {
	call    string
	answers []answer
	// proxies counts the replicas by the records that older versions keep too.
	proxies int
}

// Call asks every replica to read the keys, and waits until all have answered
// or ten seconds have passed.
func Call(ctx context.Context, store state.Store) (*Roll, error) {
	roll := &Roll{call: rand.Text()}
	if err := store.Put(ctx, callRecord, []byte(roll.call)); err != nil {
		return nil, fmt.Errorf("call the replicas: %w", err)
	}
	deadline := time.Now().Add(answerTime)
	for {
		if err := roll.read(ctx, store); err != nil {
			return nil, fmt.Errorf("read the replicas' answers: %w", err)
		}
		if len(roll.Silent()) == 0 || time.Now().After(deadline) {
			roll.proxies = state.CountRunning(ctx, store)
			return roll, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (r *Roll) read(ctx context.Context, store state.Store) error {
	values, err := store.List(ctx, answersPrefix)
	if err != nil {
		return err
	}
	r.answers = nil
	for key, value := range values {
		var found answer
		if json.Unmarshal(value, &found) != nil {
			return damaged(key)
		}
		r.answers = append(r.answers, found)
	}
	return nil
}

func (r *Roll) names(chosen func(answer) bool) (names []string) {
	for _, a := range r.answers {
		if !a.Stopped && chosen(a) {
			names = append(names, a.Replica)
		}
	}
	slices.Sort(names)
	return names
}

// Silent returns the replicas that were killed, or cannot reach the state.
func (r *Roll) Silent() []string {
	return r.names(func(a answer) bool { return a.Call != r.call })
}

// Unknown returns how many more replicas the state shows than could answer.
// Each runs a version without rotation, or was killed.
func (r *Roll) Unknown() int {
	return max(0, r.proxies-len(r.names(func(answer) bool { return true })))
}

// InStep returns the replicas that have just what ring has.
func (r *Roll) InStep(ring *Ring) []string {
	return r.names(func(a answer) bool { return a.Call == r.call && a.Steps[ring.Key] == ring.step() })
}

// OutOfStep returns the replicas that have answered with another value of ring's key.
func (r *Roll) OutOfStep(ring *Ring) []string {
	return r.names(func(a answer) bool {
		step, holds := a.Steps[ring.Key]
		return a.Call == r.call && holds && step != ring.step()
	})
}

// Uses returns what all replicas have seen during ring's overlap.
func (r *Roll) Uses(ring *Ring) Uses {
	all := Uses{New: ring.New.ID, Last: map[string]int64{}}
	for _, a := range r.answers {
		all.add(a.Uses[ring.Key])
	}
	return all
}

// Forget drops the replicas that have stopped or were silent, once the overlaps
// of these keys have ended. One that is alive answers the next call again.
func (r *Roll) Forget(ctx context.Context, store state.Store, ended []Key) error {
	for _, a := range r.answers {
		if a.Call == r.call {
			continue
		}
		for _, key := range ended {
			delete(a.Uses, key)
		}
		if err := a.retire(ctx, store); err != nil {
			return fmt.Errorf("remove the record of the replica %s: %w", a.Replica, err)
		}
	}
	return nil
}
