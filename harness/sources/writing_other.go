//go:build !linux

package sources

func isOpenForWriting(Model) bool { return false }
