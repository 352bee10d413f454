package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"
)

// Access on Windows comes from the list that a file inherits from its directory.
func setAccess(*os.File, fs.FileMode, fs.FileInfo) error { return nil }

func restrictDir(*os.Root, string, fs.FileInfo) error { return nil }

// Windows cannot sync a directory; NTFS journals the rename.
func syncDir(*os.Root, string) error { return nil }

// whenFree repeats an operation while another process, perhaps a virus
// scanner, has the file open.
func whenFree(operation func() error) error {
	const sharingViolation = syscall.Errno(32)
	for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		err := operation()
		busy := errors.Is(err, sharingViolation) || errors.Is(err, syscall.ERROR_ACCESS_DENIED)
		if !busy || time.Now().After(deadline) {
			return err
		}
	}
}
