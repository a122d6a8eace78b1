// Setup is the Makefile's way to the pinned tools.
//
//	setup containers.conf   prints what podman needs on this machine, which is usually nothing
//	setup golangci-lint     installs the linter and prints its path
//	setup python            installs the Python environment and prints the folder of its programs
//	setup tests             installs the tools that the tests use
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"

	"census/harness/dev/testhost"
	"census/harness/tool/demo/toolbox"
)

func main() {
	log.SetFlags(0)
	switch task := os.Args[len(os.Args)-1]; task {
	case "containers.conf":
		// Root that cannot raise a limit of its own is in a sandbox.
		if os.Geteuid() == 0 && exec.Command("sh", "-c", "ulimit -n 64 && ulimit -n 65").Run() != nil {
			fmt.Print(testhost.Settings("runc"))
		}
	case "golangci-lint":
		fmt.Println(filepath.Join(install(testhost.GolangciLint), "bin", task))
	case "python":
		fmt.Println(filepath.Join(install(testhost.Python), "bin"))
	case "tests":
		if _, err := exec.LookPath("micromamba"); err != nil {
			log.Print("micromamba is not on PATH, so the tests that need podman or llama.cpp cannot run")
			return
		}
		for _, pkg := range []toolbox.Package{
			toolbox.PodmanPackage, testhost.Crun, testhost.Apptainer, toolbox.Llama(testhost.OldestLlama),
			toolbox.Llama(toolbox.NewestLlama),
			toolbox.Llama(testhost.OldestLlamaWithCPUMoE),
			testhost.Python, testhost.Ollama,
		} {
			install(pkg)
		}
	default:
		log.Fatalf("unknown task %q", task)
	}
}

func install(pkg toolbox.Package) string {
	box, err := toolbox.Open(os.Stderr)
	if err != nil {
		log.Fatal(err)
	}
	prefix, err := box.Install(context.Background(), pkg)
	if err != nil {
		log.Fatal(err)
	}
	return prefix
}
