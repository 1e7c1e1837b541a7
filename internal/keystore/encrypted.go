package keystore

import (
	"bytes"
	"crypto"
	"crypto/cipher"
	"crypto/des"
	"crypto/sha1"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/binary"
	"errors"
	"slices"
	"unicode/utf16"

	"github.com/youmark/pkcs8"
)

const maxIterations = 10_000_000

// sha1And3DES is openssl's PBE-SHA1-3DES. Kafka's users have such keys because Java long read no better.
var sha1And3DES = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 1, 3}

var errUndecrypted = errors.New("the private key cannot be decrypted: ssl.key.password is missing or wrong, " +
	"or the key needs converting with openssl pkcs8 -topk8 -v2 aes-256-cbc")

// decryptKey reads an encrypted PKCS#8 key.
func decryptKey(der []byte, password string) (key crypto.PrivateKey, err error) {
	// Package cipher panics at the lengths in a damaged key, and pkcs8 does not check them.
	defer func() {
		if recover() != nil || err != nil {
			key, err = nil, errUndecrypted
		}
	}()
	var info struct {
		Algorithm pkix.AlgorithmIdentifier
		Data      []byte
	}
	if _, err := asn1.Unmarshal(der, &info); err != nil {
		return nil, err
	}
	if !info.Algorithm.Algorithm.Equal(sha1And3DES) {
		return pkcs8.ParsePKCS8PrivateKey(der, []byte(password))
	}
	var parameters struct {
		Salt       []byte
		Iterations int
	}
	if _, err := asn1.Unmarshal(info.Algorithm.Parameters.FullBytes, &parameters); err != nil || parameters.Iterations > maxIterations {
		return nil, errUndecrypted
	}
	const forKey, forIV = 1, 2
	block, err := des.NewTripleDESCipher(derive(forKey, password, parameters.Salt, parameters.Iterations)[:24])
	if err != nil {
		return nil, err
	}
	iv := derive(forIV, password, parameters.Salt, parameters.Iterations)[:des.BlockSize]
	cipher.NewCBCDecrypter(block, iv).CryptBlocks(info.Data, info.Data)
	return x509.ParsePKCS8PrivateKey(info.Data) // It ignores the padding.
}

// derive returns the first two blocks of the key derivation in RFC 7292, appendix B.2.
func derive(purpose byte, password string, salt []byte, iterations int) (derived []byte) {
	stretch := func(data []byte) []byte {
		size := (len(data) + sha1.BlockSize - 1) / sha1.BlockSize * sha1.BlockSize
		return bytes.Repeat(data, sha1.BlockSize)[:size]
	}
	var wide []byte
	for _, unit := range utf16.Encode([]rune(password + "\x00")) {
		wide = binary.BigEndian.AppendUint16(wide, unit)
	}
	input := slices.Concat(stretch(salt), stretch(wide))
	for range 2 {
		sum := sha1.Sum(slices.Concat(stretch([]byte{purpose}), input))
		for range iterations - 1 {
			sum = sha1.Sum(sum[:])
		}
		derived = append(derived, sum[:]...)
		addend := stretch(sum[:])
		for block := range slices.Chunk(input, sha1.BlockSize) {
			carry := 1
			for i := range slices.Backward(block) {
				carry += int(block[i]) + int(addend[i])
				block[i], carry = byte(carry), carry>>8
			}
		}
	}
	return derived
}
