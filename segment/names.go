package segment

import (
	"fmt"
	"strconv"
)

// The extensions of a segment's files.
const (
	LogExtension         = ".log"
	OffsetIndexExtension = ".index"
	TimeIndexExtension   = ".timeindex"
	TxnIndexExtension    = ".txnindex"
)

const offsetDigits = 20

// FileName returns the name of a file that belongs to an offset, such as 00000000000000000042.log.
func FileName(offset int64, extension string) string {
	return fmt.Sprintf("%0*d%s", offsetDigits, offset, extension)
}

// ParseFileName is the inverse of FileName. The extension is all that follows the digits.
func ParseFileName(name string) (offset int64, extension string, ok bool) {
	if len(name) <= offsetDigits || name[offsetDigits] != '.' {
		return 0, "", false
	}
	parsed, err := strconv.ParseUint(name[:offsetDigits], 10, 63)
	return int64(parsed), name[offsetDigits:], err == nil
}
