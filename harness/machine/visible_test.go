package machine_test

import (
	"net/netip"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/config"
	"census/harness/dev/machinetest"
	"census/harness/machine"
)

func TestInsideAContainerOnlyGPUsWithADeviceFileCount(t *testing.T) {
	tree := layOut(t, machinetest.StrixHalo, machinetest.Radeon)
	tree.AddNVIDIA(2, "first")
	tree.AddNVIDIA(3, "second")
	amd := tree.GPUs(config.ROCm)
	assert.Equal(t, "0,1", tree.ROCmVisible([]int{0, 1}))
	assert.Len(t, tree.GPUs(config.CUDA), 2, "none has a file, so the doctor must hear of both")

	require.NoError(t, os.Remove(tree.Path("dev/dri/renderD128")))
	tree.Write("dev/nvidia3", "")
	assert.Equal(t, amd[1:], tree.GPUs(config.ROCm))
	assert.Equal(t, "0", tree.ROCmVisible([]int{0}))
	assert.Equal(t, []machine.GPU{{Vendor: machine.NVIDIA, Address: "0000:c3:00.0", NVIDIAIndex: 0}},
		tree.GPUs(config.CUDA))
}

func TestListeners(t *testing.T) {
	tree := layOut(t)
	tree.Write("proc/net/tcp", `  sl  local_address rem_address   st tx_queue rx_queue
   0: 0100007F:1F90 00000000:0000 0A 00000000:00000000
   1: 0500000A:1F90 0600000A:C350 01 00000000:00000000
   2: 00000000:0050 00000000:0000 0A 00000000:00000000`)
	tree.Write("proc/net/tcp6", `  sl  local_address remote_address st tx_queue rx_queue
   0: 00000000000000000000000001000000:1F90 00000000000000000000000000000000:0000 0A 00000000:00000000
   1: 0000000000000000FFFF00000200007F:1F90 00000000000000000000000000000000:0000 0A 00000000:00000000
   2: 00000000000000000000000000000000:0051 00000000000000000000000000000000:0000 0A 00000000:00000000`)
	loopback := []netip.Addr{netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback(), netip.MustParseAddr("127.0.0.2")}
	assert.Equal(t, loopback, tree.Listeners(8080))
	assert.NoError(t, machine.CheckLoopbackOnly(loopback))
	assert.ErrorContains(t, machine.CheckLoopbackOnly(tree.Listeners(80)), "listens on 0.0.0.0")
	assert.ErrorContains(t, machine.CheckLoopbackOnly(tree.Listeners(81)), "listens on ::")
	assert.Empty(t, tree.Listeners(50000), "that is the far end of a connection")
}
