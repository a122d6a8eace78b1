package doctor

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"census/harness/display"
	"census/harness/evidence"
)

func (e *examination) checkFiles() {
	before := len(e.Findings)
	for _, path := range e.Files {
		switch err := unix.Access(path, unix.R_OK); {
		case errors.Is(err, fs.ErrPermission):
			e.fail("files", evidence.CausePermission, "`"+display.Shell("sudo", "chmod", "a+r", path)+"`",
				"%s is not readable", path)
		case err != nil:
			e.fail("files", evidence.CauseBadInput, "correct the path; `"+display.Shell("ls",
				"-lL", filepath.Dir(path))+"` shows what is there", "%s: %v", path, err)
		}
	}
	if len(e.Files) > 0 && len(e.Findings) == before {
		e.pass("files", "%d are readable", len(e.Files))
	}
}

// checkDisk adds up the needs of folders that share a file system.
func (e *examination) checkDisk() {
	type disk struct {
		id         any
		folders    []string
		need, free int64
	}
	var disks []disk
	for _, folder := range slices.Sorted(maps.Keys(e.Disk)) {
		existing := nearestExisting(folder)
		var stat unix.Stat_t
		var space unix.Statfs_t
		if err := cmp.Or(unix.Access(existing, unix.W_OK), unix.Stat(existing, &stat),
			unix.Statfs(existing, &space)); err != nil {
			e.fail("disk", evidence.CausePermission, "`sudo install -d -o \"$USER\" "+display.Shell(folder)+
				"`, or name another folder in the config", "cannot write in %s: %v", existing, err)
			continue
		}
		i := slices.IndexFunc(disks, func(d disk) bool { return d.id == stat.Dev })
		if i < 0 {
			i, disks = len(disks), append(disks, disk{id: stat.Dev, free: int64(space.Bavail) * int64(space.Bsize)}) //nolint:unconvert // Bsize is narrower on macOS
		}
		disks[i].folders, disks[i].need = append(disks[i].folders, folder), disks[i].need+e.Disk[folder]
	}
	for _, d := range disks {
		folders := strings.Join(d.folders, " and ")
		if d.need > d.free || d.free == 0 {
			e.fail("disk", evidence.CauseDiskFull,
				"free some space, as with `census gc`, or move `cache:` to a larger disk",
				"the census needs about %s in %s, and %s is free",
				display.Bytes(d.need), folders, display.Bytes(d.free))
		} else {
			e.pass("disk", "about %s needed and %s free in %s", display.Bytes(d.need), display.Bytes(d.free), folders)
		}
	}
}

func nearestExisting(folder string) string {
	for {
		if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) || folder == filepath.Dir(folder) {
			return folder
		}
		folder = filepath.Dir(folder)
	}
}
