package keystore

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
)

const maxStoreBytes = 4 << 20

// Files is the stores as their files were at one moment.
type Files struct {
	Stores
	key, trust storeFile
}

type storeFile struct {
	data []byte
	err  error
	// piped says that it came from a pipe, which has nothing to give a second time.
	piped bool
}

// Read reads each file once. Identity and Trust report one that cannot be read.
func (s Stores) Read() Files { return Files{Stores: s}.Reread() }

// Reread returns the files as they are now.
func (s Files) Reread() Files {
	if !s.key.piped {
		s.key = readStore(s.KeyStoreLocation)
	}
	if !s.trust.piped {
		s.trust = readStore(s.TrustStoreLocation)
	}
	return s
}

// Equal compares the contents, since a renewed file may have the old one's size and time.
func (s Files) Equal(other Files) bool {
	return bytes.Equal(s.key.data, other.key.data) && bytes.Equal(s.trust.data, other.trust.data)
}

// readStore refuses the formats that only Java reads.
func readStore(path string) storeFile {
	file, err := os.Open(path)
	if err != nil {
		return storeFile{err: errors.Unwrap(err)}
	}
	info, statErr := file.Stat()
	data, err := io.ReadAll(io.LimitReader(file, maxStoreBytes+1))
	switch err = errors.Join(statErr, err, file.Close()); {
	case err != nil:
		return storeFile{err: err}
	case len(data) > maxStoreBytes:
		return storeFile{err: fmt.Errorf("it is larger than %d bytes", maxStoreBytes)}
	case bytes.HasPrefix(data, []byte("\xfe\xed\xfe\xed")), bytes.HasPrefix(data, []byte("\xce\xce\xce\xce")):
		return storeFile{err: fmt.Errorf("it is a JKS file, which only Java reads; convert it, and name the new file instead: "+
			"keytool -importkeystore -srckeystore %q -destkeystore %q -deststoretype PKCS12", path, path+".p12")}
	}
	return storeFile{data: data, piped: info.Mode()&os.ModeNamedPipe != 0}
}
