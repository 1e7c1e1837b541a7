// Package kafka runs Apache Kafka and its tools from their Maven artifacts. It needs Java 17 or later
// and, until the jars are in the user's cache directory, Maven.
package kafka

import (
	"bytes"
	"context"
	_ "embed" // For the list of artifacts.
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// Release is the version of Kafka that Cordwood is held against.
const Release = "4.4.0"

const (
	downloadTimeout = 10 * time.Minute
	toolTimeout     = 3 * time.Minute
)

//go:embed pom.xml
var pom []byte

// Kafka is an installed release.
type Kafka struct {
	classPath string
}

// Install fetches the jars unless they are cached. Several processes may call it at once.
func Install() (Kafka, error) {
	if _, err := exec.LookPath("java"); err != nil {
		return Kafka{}, fmt.Errorf("install Java 17 or later: %w", err)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return Kafka{}, err
	}
	jars := filepath.Join(cache, "cordwood", "kafka-"+Release)
	if _, err = os.Stat(jars); err != nil {
		err = download(jars)
	}
	return Kafka{classPath: filepath.Join(jars, "*")}, err
}

// download makes the directory appear whole or not at all.
func download(jars string) (err error) {
	if _, err := exec.LookPath("mvn"); err != nil {
		return fmt.Errorf("install Maven, which fetches Kafka: %w", err)
	}
	if err := os.MkdirAll(filepath.Dir(jars), 0o755); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(jars), "download-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	if err := os.WriteFile(filepath.Join(work, "pom.xml"), pom, 0o644); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), downloadTimeout)
	defer cancel()
	maven := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", "-Dkafka.release="+Release,
		"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies", "-DoutputDirectory=jars",
		"-DexcludeArtifactIds=log4j-slf4j-impl,slf4j-reload4j")
	maven.Dir = work
	if output, err := maven.CombinedOutput(); err != nil {
		return fmt.Errorf("fetch Kafka %s with Maven: %w\n%s", Release, err, output)
	}
	if err := os.Rename(filepath.Join(work, "jars"), jars); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

func (k Kafka) java(arguments ...string) []string {
	return append([]string{"java", "-cp", k.classPath, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"}, arguments...)
}

// Output is what a tool printed.
type Output struct {
	Stdout, Stderr string
}

// Tool runs a main class with the given standard input. It fails if the exit status is not 0.
func (k Kafka) Tool(input, class string, arguments ...string) (Output, error) {
	ctx, cancel := context.WithTimeout(context.Background(), toolTimeout)
	defer cancel()
	// A tool ends before the optimising compiler or a concurrent collector would pay.
	line := append(k.java("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8", class), arguments...)
	command := exec.CommandContext(ctx, line[0], line[1:]...)
	var stdout, stderr bytes.Buffer
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(input), &stdout, &stderr
	err := command.Run()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s%s", class, strings.Join(arguments, " "), err, &stdout, &stderr)
	}
	return Output{stdout.String(), stderr.String()}, err
}
