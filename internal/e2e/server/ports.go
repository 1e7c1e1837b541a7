package server

import (
	"errors"
	"math/rand/v2"
	"net"
	"sync"
)

// The ports lie below those that the kernel hands out, so no client socket takes one while a broker restarts. Test
// processes that run side by side divide them into blocks.
const (
	firstPort, blocks, blockPorts = 20000, 120, 100
	// A process that has used up maxBlocks goes through them again.
	maxBlocks = 20
)

var ports struct {
	sync.Mutex
	// claims listen on the first port of each block of this process, until it exits.
	claims []*net.TCPListener
	given  int
}

// FreeAddr returns a loopback address that nothing listens on, and that no other test process is given.
func FreeAddr() (string, error) {
	ports.Lock()
	defer ports.Unlock()
	for range maxBlocks * blockPorts {
		block, index := ports.given/(blockPorts-1), ports.given%(blockPorts-1)
		if block == len(ports.claims) && !claimBlock() {
			ports.given = 0
			continue
		}
		ports.given++
		if listener, err := listen(ports.claims[block].Addr().(*net.TCPAddr).Port + 1 + index); err == nil {
			return listener.Addr().String(), listener.Close()
		}
	}
	return "", errors.New("no loopback port from 20000 to 31999 is free; run fewer tests at once")
}

func claimBlock() bool {
	if len(ports.claims) == maxBlocks {
		return false
	}
	for _, block := range rand.Perm(blocks) {
		if claim, err := listen(firstPort + block*blockPorts); err == nil {
			ports.claims = append(ports.claims, claim)
			return true
		}
	}
	return false
}

func listen(port int) (*net.TCPListener, error) {
	return net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
}
