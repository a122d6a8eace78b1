// Census measures whether a checkpoint is as good as the one you trust.
package main

import "os"

func main() {
	ownProgram, _ = os.Executable() // without it, the next run cleans up after a crash
	os.Exit(execute(os.Args[1:], os.Stdout, os.Stderr))
}
