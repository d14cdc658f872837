//go:build !linux

package spreadfs

func readNoWait(uintptr, []byte, int64) (n int, supported bool) { return 0, false }

func dropCache(uintptr) {}
