package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"maps"
	"path"
	"slices"
	"time"
)

type file struct {
	data       []byte
	executable bool
}

// archiveFiles keeps the paths of the checkout, so that the manual's links work.
func (c *contents) archiveFiles() map[string]file {
	files := map[string]file{
		"broker":                  {data: c.binary, executable: true},
		"THIRD-PARTY-NOTICES":     {data: c.notices},
		"completions/broker.bash": {data: c.completions["bash"]},
		"completions/broker.fish": {data: c.completions["fish"]},
		"completions/_broker":     {data: c.completions["zsh"]},
	}
	for name, data := range c.sources {
		files[name] = file{data: data}
	}
	return files
}

// tarball packs files under the directory top. Nothing in it depends on who runs this, where or when.
func tarball(top string, files map[string]file, modified time.Time) ([]byte, error) {
	headers := map[string]*tar.Header{top + "/": {Typeflag: tar.TypeDir, Mode: 0o755}}
	bodies := map[string][]byte{}
	for name, f := range files {
		header := &tar.Header{Typeflag: tar.TypeReg, Mode: 0o644, Size: int64(len(f.data))}
		if f.executable {
			header.Mode = 0o755
		}
		headers[top+"/"+name], bodies[top+"/"+name] = header, f.data
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			headers[top+"/"+dir+"/"] = &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}
		}
	}
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		header := headers[name]
		header.Name, header.ModTime, header.Uname, header.Gname = name, modified, "root", "root"
		header.Format = tar.FormatGNU // dpkg does not read PAX.
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(bodies[name]); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), compressor.Close())
	return packed.Bytes(), err
}
