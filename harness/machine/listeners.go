package machine

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"census/harness/evidence"
)

// CheckLoopbackOnly is the reason to stop a server that listens on these addresses, if other machines can reach it.
func CheckLoopbackOnly(addresses []netip.Addr) error {
	for _, address := range addresses {
		if !address.IsLoopback() {
			return evidence.Problemf(evidence.CauseBadInput,
				"the server listens on %s and not only on loopback, so census stopped it", address).
				Then("give it {host} as the address to listen on")
		}
	}
	return nil
}

// Listeners lists the addresses on which something listens for TCP at a port. It is empty on macOS.
func (r Root) Listeners(port int) (addresses []netip.Addr) {
	const listening = "0A"
	for line := range strings.Lines(r.Read("proc/net/tcp") + "\n" + r.Read("proc/net/tcp6")) {
		fields := strings.Fields(line)
		if len(fields) < 4 || fields[3] != listening {
			continue
		}
		words, atPort := strings.CutSuffix(fields[1], fmt.Sprintf(":%04X", port))
		octets, _ := hex.DecodeString(words)
		// The kernel prints each 32-bit word of the address in the machine's own byte order.
		for word := range slices.Chunk(octets, 4) {
			slices.Reverse(word)
		}
		if address, valid := netip.AddrFromSlice(octets); atPort && valid {
			addresses = append(addresses, address.Unmap())
		}
	}
	return addresses
}
