//go:build man

package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// Only `make dist` builds this command, so users do not pay for its libraries at every start.
func init() {
	commands = append(commands, func() *cobra.Command {
		return &cobra.Command{
			Use:    "man DIR VERSION",
			Hidden: true,
			Args:   cobra.ExactArgs(2),
			RunE: func(cmd *cobra.Command, args []string) error {
				cmd.Root().DisableAutoGenTag = true
				return doc.GenManTree(cmd.Root(),
					&doc.GenManHeader{Source: "census " + args[1], Manual: "User Commands"}, args[0])
			},
		}
	})
}
