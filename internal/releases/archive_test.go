package releases

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// pack keeps the names, bytes, permissions and times of what is in dir.
func pack(t *testing.T, dir string) []byte {
	t.Helper()
	var packed bytes.Buffer
	compressor, err := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	must(t, err)
	archive := tar.NewWriter(compressor)
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := entry.Info()
		must(t, err)
		header := &tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
		var data []byte
		if !entry.IsDir() {
			data, err = os.ReadFile(filepath.Join(dir, name))
			must(t, err)
			header.Typeflag, header.Size = tar.TypeReg, int64(len(data))
		}
		must(t, archive.WriteHeader(header))
		_, err = archive.Write(data)
		return err
	}))
	must(t, errors.Join(archive.Close(), compressor.Close()))
	return packed.Bytes()
}

// unpack returns a new directory with the contents of a set's archive.
func unpack(t *testing.T, set, name string) string {
	t.Helper()
	packed, err := os.ReadFile(filepath.Join(set, name+".tar.gz"))
	must(t, err)
	decompressor, err := gzip.NewReader(bytes.NewReader(packed))
	must(t, err)
	dir := t.TempDir()
	for archive := tar.NewReader(decompressor); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return dir
		}
		must(t, err)
		path := filepath.Join(dir, header.Name)
		if header.Typeflag == tar.TypeDir {
			must(t, os.Mkdir(path, fs.FileMode(header.Mode)))
			continue
		}
		data := make([]byte, header.Size)
		_, err = io.ReadFull(archive, data)
		must(t, errors.Join(err, os.WriteFile(path, data, fs.FileMode(header.Mode)), os.Chtimes(path, time.Time{}, header.ModTime)))
	}
}

// contents returns the bytes of each file under dir, and nothing for each directory.
func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !entry.IsDir() {
			data, err = os.ReadFile(filepath.Join(dir, name))
		}
		files[name] = string(data)
		return err
	}))
	return files
}
