package defaults

import "math"

// RecordingBytes is the default of recordings.maxBytes.
const RecordingBytes = 256 << 20

// DailyRecordingBytes returns the default of recordings.dailyBytes.
func DailyRecordingBytes(maxBytes int64) int64 {
	const recordings = 8
	return recordings * min(maxBytes, math.MaxInt64/recordings)
}
