package crashfs

import "bytes"

type page [blockBytes]byte

var zeroPage page

// pages is an endless run of bytes that are zero until written. Zeros take no memory, which keeps
// preallocated files cheap.
type pages []*page

// extent returns a position from which all bytes are zero.
func (ps pages) extent() int64 { return int64(len(ps)) * blockBytes }

// at returns the bytes from offset to the end of its page, for reading only.
func (ps pages) at(offset int64) []byte {
	if offset < ps.extent() && ps[offset/blockBytes] != nil {
		return ps[offset/blockBytes][offset%blockBytes:]
	}
	return zeroPage[offset%blockBytes:]
}

func (ps pages) read(p []byte, offset int64) {
	for done := 0; done < len(p); {
		done += copy(p[done:], ps.at(offset+int64(done)))
	}
}

func (ps *pages) write(p []byte, offset int64) {
	for len(p) > 0 {
		current := ps.at(offset)
		n := min(len(p), len(current))
		if !bytes.Equal(p[:n], current[:n]) {
			copy(ps.materialize(offset / blockBytes)[offset%blockBytes:], p)
		}
		p, offset = p[n:], offset+int64(n)
	}
}

func (ps *pages) materialize(index int64) *page {
	if missing := index + 1 - int64(len(*ps)); missing > 0 {
		*ps = append(*ps, make(pages, missing)...)
	}
	if (*ps)[index] == nil {
		(*ps)[index] = new(page)
	}
	return (*ps)[index]
}

func (ps *pages) copySector(from pages, sector int64) {
	ps.write(from.at(sector * sectorBytes)[:sectorBytes], sector*sectorBytes)
}

// clearFrom makes every byte from offset on zero.
func (ps *pages) clearFrom(offset int64) {
	if offset < ps.extent() {
		ps.write(zeroPage[offset%blockBytes:], offset)
		*ps = (*ps)[:offset/blockBytes+1]
	}
}

func (ps pages) clone() pages {
	cloned := make(pages, len(ps))
	for i, p := range ps {
		if p != nil {
			cloned[i] = new(*p)
		}
	}
	return cloned
}
