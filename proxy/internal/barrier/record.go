package barrier

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"time"
)

// bucket stands for the keys that hash to it.
type bucket uint16

const (
	viewBuckets    = 8192
	bindingBuckets = 1024
	// othersBucket has the barrier from which no other process has served.
	othersBucket bucket = viewBuckets + bindingBuckets
)

func viewBucket(key string) bucket {
	sum := sha256.Sum256([]byte(key))
	return bucket(binary.BigEndian.Uint16(sum[:]) % viewBuckets)
}

func bindingBucket(key uint64) bucket { return bucket(viewBuckets + key%bindingBuckets) }

// record is what one replica keeps in the state.
type record struct {
	// Views holds the policy's digests, and LeftOut those of the namespaces that
	// reads go without. What is absent is zero.
	Views    map[bucket]uint32  `json:"views,omitempty"`
	LeftOut  map[uint64]uint64  `json:"leftOut,omitempty"`
	Barriers map[bucket]barrier `json:"barriers,omitempty"`
	// A replica raises Asked to learn who is alive, and the others raise Answered.
	Asked    uint64 `json:"asked"`
	Answered uint64 `json:"answered"`
	Stopped  bool   `json:"stopped,omitempty"`
}

// barrier is the newest version that may have been handed out before a change.
type barrier struct {
	Version uint64 `json:"v"`
	// Raised is in seconds since 1970.
	Raised int64 `json:"t"`
}

func (b barrier) age() time.Duration { return time.Since(time.Unix(b.Raised, 0)) }

func later(a, b barrier) barrier {
	return barrier{Version: max(a.Version, b.Version), Raised: max(a.Raised, b.Raised)}
}

func bucketed(digests map[string]uint64, place string) map[bucket]uint32 {
	views := map[bucket]uint32{}
	for key, digest := range digests {
		sum := sha256.Sum256(binary.BigEndian.AppendUint64([]byte(key+place), digest))
		views[viewBucket(key)] += binary.BigEndian.Uint32(sum[:])
	}
	return views
}

// differing returns the keys under which two sets of digests differ.
func differing[Key, Digest comparable](a, b map[Key]Digest) (keys []Key) {
	either := map[Key]Digest{}
	maps.Copy(either, a)
	maps.Copy(either, b)
	for key := range either {
		if a[key] != b[key] {
			keys = append(keys, key)
		}
	}
	return keys
}
