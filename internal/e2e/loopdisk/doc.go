// Package loopdisk makes real file systems on loop devices, for tests that cut their power or fill
// them. It needs Linux and root.
//
// A cut is the file system's shutdown ioctl without a log flush. It drops everything that the file
// system had not yet handed to the device: dirty pages and uncommitted metadata. It does not drop what
// a real device would still hold in a volatile write cache.
package loopdisk
