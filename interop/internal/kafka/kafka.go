// Package kafka runs Apache Kafka and its tools from their Maven artifacts. It needs Java 17 or later
// and, until the jars are in the user's cache directory, Maven.
package kafka

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cordwood/cordwood/interop/internal/cache"
)

const (
	// Release is the version of Kafka that Cordwood is held against.
	Release = "4.4.0"
	// OldRelease is the last of the major version before, whose clients are still widely used.
	OldRelease = "3.9.2"

	loggerRelease = "2.0.17"
	toolTimeout   = 3 * time.Minute
)

// Kafka is a set of installed jars.
type Kafka struct {
	classPath string
}

// Install fetches the broker and the tools of Release, unless they are cached.
func Install() (Kafka, error) { return InstallBroker(Release) }

// InstallBroker is Install for any release.
func InstallBroker(release string) (Kafka, error) {
	return InstallArtifacts(release, "kafka_2.13", "kafka-tools")
}

// InstallArtifacts fetches artifacts of the group org.apache.kafka, such as kafka-streams, with all that they
// need, unless they are cached. Several processes may call it at once.
func InstallArtifacts(release string, artifacts ...string) (Kafka, error) {
	if _, err := exec.LookPath("java"); err != nil {
		return Kafka{}, fmt.Errorf("install Java 17 or later: %w", err)
	}
	const dependency = "<dependency><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version></dependency>"
	pom := []byte("<project><modelVersion>4.0.0</modelVersion>" +
		"<groupId>cordwood</groupId><artifactId>interop</artifactId><version>0</version><dependencies>")
	for _, artifact := range artifacts {
		pom = fmt.Appendf(pom, dependency, "org.apache.kafka", artifact, release)
	}
	for _, artifact := range []string{"slf4j-api", "slf4j-simple"} {
		pom = fmt.Appendf(pom, dependency, "org.slf4j", artifact, loggerRelease)
	}
	dir, err := cache.Install(artifacts[0]+"-"+release, cache.Installer{
		Files: map[string][]byte{"pom.xml": append(pom, "</dependencies></project>"...)},
		Command: []string{
			"mvn", "--batch-mode", "--quiet", "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies",
			"-DoutputDirectory=jars", "-DexcludeArtifactIds=log4j-slf4j-impl,slf4j-reload4j",
		},
	})
	return Kafka{classPath: filepath.Join(dir, "jars", "*")}, err
}

// Compile compiles Java source files against the jars, into dir. It returns the jars together with the new classes.
func (k Kafka) Compile(dir string, sources ...string) (Kafka, error) {
	arguments := []string{"-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none", "-cp", k.classPath, "-d", dir}
	if output, err := exec.Command("javac", append(arguments, sources...)...).CombinedOutput(); err != nil {
		return Kafka{}, fmt.Errorf("compile %s, which needs a JDK: %w\n%s", strings.Join(sources, " "), err, output)
	}
	return Kafka{classPath: dir + string(os.PathListSeparator) + k.classPath}, nil
}

func (k Kafka) java(arguments ...string) []string {
	return append([]string{"java", "-cp", k.classPath, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"}, arguments...)
}

// Command returns the command line of a JVM for a short run: one that ends before the optimising compiler or a
// concurrent collector would pay. The arguments are any flags for the JVM, the main class, and the class's own.
func (k Kafka) Command(arguments ...string) []string {
	return k.java(slices.Concat([]string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8"}, arguments)...)
}

// Output is what a tool printed.
type Output struct {
	Stdout, Stderr string
}

// Tool runs a main class with the given standard input. It fails if the exit status is not 0.
func (k Kafka) Tool(input, class string, arguments ...string) (Output, error) {
	ctx, cancel := context.WithTimeout(context.Background(), toolTimeout)
	defer cancel()
	line := append(k.Command(class), arguments...)
	command := exec.CommandContext(ctx, line[0], line[1:]...)
	var stdout, stderr bytes.Buffer
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(input), &stdout, &stderr
	err := command.Run()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s%s", class, strings.Join(arguments, " "), err, &stdout, &stderr)
	}
	return Output{stdout.String(), stderr.String()}, err
}
