// Census measures whether a checkpoint is as good as the one you trust.
package main

import "os"

func main() { os.Exit(execute(os.Args[1:], os.Stdout, os.Stderr)) }
