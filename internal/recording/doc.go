// Package recording keeps what execs and attaches showed, as one asciicast v2
// file each, named after the request's audit ID.
//
// An event is in its file before the method that adds it returns, so a caller
// that records first and forwards afterwards shows nothing unrecorded, and a
// crash leaves all that was shown. The package trusts whoever can write to the
// directory. It does not trust the recorded bytes, which a container chose.
package recording
