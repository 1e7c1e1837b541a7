package interop

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cordwood/cordwood/internal/e2e/client"
	"github.com/cordwood/cordwood/internal/e2e/server"
	"github.com/cordwood/cordwood/interop/internal/cache"
	"github.com/cordwood/cordwood/interop/internal/rig"
)

const (
	s3Bucket, s3Key, s3Secret = "backups", "test-key", "test-secret"
	s3Identities              = `{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
		"credentials": [{"accessKey": "` + s3Key + `", "secretKey": "` + s3Secret + `"}]}]}`
)

// seaweed returns the path of SeaweedFS's program.
func seaweed(t *testing.T) string {
	if path, err := exec.LookPath("weed"); err == nil {
		return path
	}
	dir, err := cache.Install("seaweedfs", cache.Installer{Command: []string{
		"micromamba", "create", "--quiet", "--yes", "--prefix", "./env", "--override-channels", "--channel", "conda-forge", "seaweedfs=4.18",
	}})
	if err != nil {
		t.Fatalf("this test needs micromamba, or SeaweedFS's weed, on the PATH: %v", err)
	}
	return filepath.Join(dir, "env", "bin", "weed")
}

// startS3 runs a SeaweedFS on loopback until the test ends, and returns a client once it takes objects.
func startS3(t *testing.T) *s3.Client {
	dir := t.TempDir()
	rig.Check(t, os.WriteFile(filepath.Join(dir, "s3.json"), []byte(s3Identities), 0o600))
	weed := &server.Server{LogPath: filepath.Join(dir, "weed.log"), Command: []string{
		seaweed(t), "-logtostderr", "server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
		"-master.raftHashicorp", "-master.electionTimeout=1s", "-master.volumeSizeLimitMB=64", "-volume.max=20", "-volume.minFreeSpace=0",
		"-filer", "-filer.localSocket=" + filepath.Join(dir, "f.sock"),
		"-s3", "-s3.config=" + filepath.Join(dir, "s3.json"), "-s3.port.iceberg=0", "-s3.localSocket=" + filepath.Join(dir, "s.sock"),
	}}
	taken := map[string]bool{}
	for _, name := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc", "s3.port"} {
		for weed.Addr == "" || taken[weed.Addr] {
			var err error
			weed.Addr, err = server.FreeAddr()
			rig.Check(t, err)
		}
		_, port, _ := net.SplitHostPort(weed.Addr) // FreeAddr gives nothing else.
		weed.Command, taken[weed.Addr] = append(weed.Command, "-"+name+"="+port), true
	}
	rig.Check(t, weed.Launch())
	t.Cleanup(func() {
		if weed.Kill(); t.Failed() {
			t.Logf("the last output of SeaweedFS:\n%s", weed.LogTail())
		}
	})
	bucket := s3.New(s3.Options{
		BaseEndpoint: new("http://" + weed.Addr), UsePathStyle: true, Region: "us-east-1", RetryMaxAttempts: 1,
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: s3Key, SecretAccessKey: s3Secret}, nil
		}),
	})
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
		_, _ = bucket.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: new(s3Bucket)}) // If it is not there, the next line says so.
		err := putByte(t, bucket, "neighbour")
		if err == nil {
			return bucket
		}
		if !weed.Running() || time.Now().After(deadline) {
			t.Fatalf("SeaweedFS takes no objects: %v", err)
		}
	}
}

func putByte(t *testing.T, bucket *s3.Client, key string) error {
	_, err := bucket.PutObject(t.Context(), &s3.PutObjectInput{Bucket: new(s3Bucket), Key: &key, Body: strings.NewReader("x")})
	return err
}

func TestBackupToS3(t *testing.T) {
	t.Parallel()
	const store = "s3://" + s3Bucket + "/a cluster/"
	bucket, source, restored := startS3(t), rig.NewCordwood(t), rig.NewCordwood(t)
	secret := s3Secret
	// The environment is only what is given here, so nothing can lead to another server.
	command := func(arguments ...string) *exec.Cmd {
		c := exec.CommandContext(t.Context(), source.Command[0], append(arguments, "--s3-endpoint", *bucket.Options().BaseEndpoint)...)
		c.Env = []string{"HOME=" + filepath.Dir(source.Dir), "AWS_ACCESS_KEY_ID=" + s3Key, "AWS_SECRET_ACCESS_KEY=" + secret}
		return c
	}
	run := func(wantStatus int, wantText string, arguments ...string) {
		t.Helper()
		c := command(arguments...)
		if output, _ := c.CombinedOutput(); c.ProcessState.ExitCode() != wantStatus || !bytes.Contains(output, []byte(wantText)) {
			t.Fatalf("%v ended with %v, want status %d and %q:\n%s", arguments, c.ProcessState, wantStatus, wantText, output)
		}
	}
	objects := func(prefix string, atLeast int) (keys []string) {
		for deadline := time.Now().Add(time.Minute); len(keys) < atLeast && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
			keys = nil
			page, err := bucket.ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: new(s3Bucket), Prefix: &prefix})
			rig.Check(t, err)
			for _, object := range page.Contents {
				keys = append(keys, *object.Key)
			}
		}
		if len(keys) < atLeast {
			t.Fatalf("under %q there is only %q", prefix, keys)
		}
		return keys
	}
	rig.Check(t, source.Start())
	conn := dial(t, source)
	for topic, count := range map[string]int{"events": 200, "brief": 1} {
		rig.Check(t, source.CreateTopic(topic, 1, nil))
		for i := range count {
			_, err := conn.Produce(topic, 0, client.Batch{Records: []kmsg.Record{{Value: fmt.Appendf(nil, "%-60000d", i)}}}.Encode())
			rig.Check(t, err)
		}
	}
	backUp := []string{"backup", "-b", source.Addr, "--to", store}

	killed := command(append(backUp, "--throttle", "64KiB")...)
	rig.Check(t, killed.Start())
	objects("a cluster/records/", 2)
	rig.Check(t, killed.Process.Kill())
	_ = killed.Wait() // It reports the kill.
	run(1, "holds no complete backup", "backup", "list", "--from", store)
	run(0, "Generation 1 is complete", backUp...)

	// A second backup takes the store over, and the first stops.
	var output bytes.Buffer
	follower := command(append(backUp, "--follow", "--interval", "100ms")...)
	follower.Stderr = &output
	rig.Check(t, follower.Start())
	objects("a cluster/generations/", 2)
	rig.Check(t, conn.DeleteTopic("brief"))
	run(0, "Copied 0 bytes", backUp...)
	if err := follower.Wait(); err == nil || !strings.Contains(output.String(), "another backup is writing to it") {
		t.Fatalf("the first backup ended with %v: %s", err, &output)
	}
	run(0, "Copied 0 bytes", backUp...)
	run(0, "Removed 1 expired generation", backUp...)
	run(0, "Checked 2 generations and 11.5 MiB", "backup", "verify", "--from", store)
	run(0, "The store holds 11.5 MiB of records, and was last verified", "backup", "list", "--from", store)
	objects("neighbour", 1)

	run(0, "1 topic", "restore", "--from", store, "--data-dir", restored.Dir)
	rig.Check(t, restored.Start())
	records := readAll(t, dial(t, restored), "events", 0)
	for i, record := range records {
		if len(records) != 200 || record.Offset != int64(i) || !bytes.Equal(record.Value, fmt.Appendf(nil, "%-60000d", i)) {
			t.Fatalf("record %d of %d is at offset %d and has %.20q", i, len(records), record.Offset, record.Value)
		}
	}
	if len(records) == 0 {
		t.Fatal("nothing was restored")
	}

	chunks := objects("a cluster/records/", 2)
	rig.Check(t, putByte(t, bucket, chunks[0]))
	_, err := bucket.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: new(s3Bucket), Key: &chunks[1]})
	rig.Check(t, err)
	run(1, "2 problems", "backup", "verify", "--from", store)
	run(1, `has no bucket "missing"`, "backup", "-b", source.Addr, "--to", "s3://missing")
	secret = "wrong"
	run(1, "check the keys", backUp...)
	secret = ""
	run(2, "there are no keys for S3", backUp...)
}
