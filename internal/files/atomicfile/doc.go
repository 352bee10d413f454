// Package atomicfile replaces files so that a reader, or the next start after
// a crash, finds the old contents or the new and never a mixture.
//
// It trusts the file system to rename atomically and to honour fsync. A change
// has reached stable storage when its call returns. A Dir does not trust the
// directory's owner: no symbolic link leads it outside the directory.
package atomicfile
