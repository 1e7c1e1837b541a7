package config

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const providerPackage = "org.apache.kafka.common.config.provider."

// placeholder is ${PROVIDER:KEY} or ${PROVIDER:PATH:KEY}.
var placeholder = regexp.MustCompile(`\$\{([\w.-]+):(?:([^}]*?):)?([^}]*?)\}`)

// expand fills in the placeholders of Kafka's three config providers, which keep secrets out of the
// settings. Those of other providers stay, for checkLiteral to refuse where they matter.
func (s Sources) expand(inputs map[string]input) error {
	aliases := splitList(inputs["config.providers"].text)
	for _, name := range slices.Sorted(maps.Keys(inputs)) {
		in := inputs[name]
		var failure error
		in.text = placeholder.ReplaceAllStringFunc(in.text, func(whole string) string {
			parts := placeholder.FindStringSubmatch(whole)
			class, ours := strings.CutPrefix(strings.TrimSpace(inputs["config.providers."+parts[1]+".class"].text), providerPackage)
			if !ours || !slices.Contains(aliases, parts[1]) {
				return whole
			}
			text, err := s.provide(class, parts[2], parts[3])
			if err != nil && failure == nil {
				failure = fmt.Errorf("%s: %s needs %s: %w", in.origin, name, quote(whole), err)
			}
			return text
		})
		if failure != nil {
			return failure
		}
		inputs[name] = in
	}
	return nil
}

func (s Sources) provide(class, path, key string) (string, error) {
	switch class {
	case "FileConfigProvider":
		entries, err := ReadProperties(path)
		if text, found := entries[key]; found || err != nil {
			return text, err
		}
		return "", errors.New("the file has no such key")
	case "DirectoryConfigProvider":
		data, err := readSmallFile(filepath.Join(path, key))
		return strings.TrimRight(string(data), "\r\n"), err
	case "EnvVarConfigProvider":
		for _, entry := range s.Environment {
			if text, found := strings.CutPrefix(entry, key+"="); found {
				return text, nil
			}
		}
		return "", errors.New("there is no such variable")
	}
	return "", errors.New("only FileConfigProvider, DirectoryConfigProvider and EnvVarConfigProvider are built in")
}

// readSmallFile reads as a stream, not through package vfs, because the file may be a pipe.
func readSmallFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d bytes", path, maxFileBytes)
	}
	return data, nil
}
