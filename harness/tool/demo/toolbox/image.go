package toolbox

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Image is a one-layer image made of this host's files.
type Image struct {
	// Files maps a path in the image to the file that is copied there.
	Files map[string]string
	// Changes are Containerfile instructions, such as "ENV A=b".
	Changes []string
}

var libraryPattern = regexp.MustCompile(`(?m)(/.*) \(0x[0-9a-f]+\)$`)

// AddPrograms puts programs in a folder of the image, with the libraries that they load.
// Libraries under prefix go to /usr/local, and the host's own stay where they are.
func (i *Image) AddPrograms(ctx context.Context, folder, prefix string, programs ...string) error {
	if i.Files == nil {
		i.Files = map[string]string{}
	}
	listing, err := output(exec.CommandContext(ctx, "ldd", programs...))
	if err != nil {
		return err
	}
	for _, program := range programs {
		i.Files[path.Join(folder, filepath.Base(program))] = program
	}
	for _, match := range libraryPattern.FindAllStringSubmatch(listing, -1) {
		library, _, _ := strings.Cut(match[1], " => ") // the loader may be listed under two names
		library = filepath.Clean(library)
		if inside, own := strings.CutPrefix(library, prefix+"/"); own && prefix != "" {
			i.Files["/usr/local/"+inside] = library
			continue
		}
		i.Files[library] = library
		if filepath.Base(library) == "libc.so.6" {
			// The rest of glibc, which a program mounted into the image may name.
			for _, part := range []string{
				"libdl.so.2", "libm.so.6", "libpthread.so.0", "libresolv.so.2", "librt.so.1",
			} {
				i.Files[filepath.Join(filepath.Dir(library), part)] = filepath.Join(filepath.Dir(library), part)
			}
		}
	}
	return nil
}

// Import gives podman the image unless it has it, and returns its name. The tag follows from the content.
func (b Box) Import(ctx context.Context, podman Podman, repository string, image Image) (string, error) {
	hash := sha256.New()
	_, _ = fmt.Fprintln(hash, image.Changes)
	for _, target := range slices.Sorted(maps.Keys(image.Files)) {
		info, err := os.Stat(image.Files[target])
		if err != nil {
			return "", err
		}
		_, _ = fmt.Fprintln(hash, target, info.Size(), info.ModTime().UnixNano())
	}
	tag := fmt.Sprintf("%x", hash.Sum(nil)[:4])
	name := "localhost/" + repository + ":" + tag
	return name, b.Locked(ctx, "import-"+repository, func() error {
		if _, err := podman.Run(ctx, "image", "exists", name); err == nil {
			return nil
		}
		_, _ = fmt.Fprintf(b.Log, "building the image %s\n", name)
		archive := filepath.Join(b.Dir, "import-"+repository+".tar")
		defer func() { _ = os.Remove(archive) }()
		if err := image.writeArchive(archive); err != nil {
			return err
		}
		args := []string{"import", "--quiet", "--message", repository}
		if podman.Policy != "" {
			args = append(args, "--signature-policy", podman.Policy)
		}
		for _, change := range image.Changes {
			args = append(args, "--change", change)
		}
		_, err := podman.Run(ctx, append(args, archive, name)...)
		return err
	})
}

// writeArchive leaves out times and owners, so that the same files give the same image ID.
func (i Image) writeArchive(name string) error {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(file)
	err = archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777})
	for _, target := range slices.Sorted(maps.Keys(i.Files)) {
		if err == nil {
			err = addFile(archive, target, i.Files[target])
		}
	}
	return errors.Join(err, archive.Close(), file.Close(), os.Chtimes(name, time.Unix(0, 0), time.Unix(0, 0)))
}

func addFile(archive *tar.Writer, target, source string) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{
		Name: strings.TrimPrefix(target, "/"), Mode: 0o755, Size: info.Size(),
	}); err != nil {
		return err
	}
	_, err = io.Copy(archive, file)
	return err
}
