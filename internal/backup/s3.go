package backup

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const (
	// ownerObject names the backup that began last. S3 has no lock that ends with its holder.
	ownerObject = "owner"
	// objectTimeout bounds the transfer of one object, retries included.
	objectTimeout = 10 * time.Minute
	s3Attempts    = 5
	amazon        = "https://s3.amazonaws.com"
)

// S3Options says where a store in S3 is.
type S3Options struct {
	// Location is s3://BUCKET or s3://BUCKET/PREFIX.
	Location string
	// Endpoint is the server's URL, or empty for Amazon's. Without a Region, the server is asked.
	Endpoint, Region string
}

type s3Store struct {
	client                   minio.Core
	location, bucket, prefix string
	token                    string
}

// NewS3Store returns a store in a bucket that exists. It takes keys from AWS's environment variables or
// else from its credentials file, and contacts nothing yet.
func NewS3Store(options S3Options) (Store, error) {
	bucket, prefix, _ := strings.Cut(strings.TrimPrefix(options.Location, "s3://"), "/")
	if err := s3utils.CheckValidBucketName(bucket); err != nil {
		return nil, fmt.Errorf("%q is not s3://BUCKET/PREFIX: %w", options.Location, err)
	}
	endpoint, err := url.Parse(cmp.Or(options.Endpoint, amazon))
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.Host == "" ||
		strings.Trim(endpoint.Path, "/") != "" || endpoint.User != nil {
		return nil, errors.New("an S3 endpoint looks like https://HOST or http://HOST:PORT, with no path and no password")
	}
	keys := credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}})
	if found, err := keys.GetWithContext(nil); err != nil || found.AccessKeyID == "" || found.SecretAccessKey == "" {
		return nil, errors.New("there are no keys for S3; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")
	}
	client, err := minio.NewCore(endpoint.Host, &minio.Options{
		Creds: keys, Secure: endpoint.Scheme == "https", Region: options.Region, MaxRetries: s3Attempts,
	})
	if err != nil {
		return nil, err
	}
	return &s3Store{client: *client, location: options.Location, bucket: bucket, prefix: strings.Trim(prefix, "/")}, nil
}

func (s *s3Store) String() string { return s.location }

func (s *s3Store) key(name string) string { return path.Join(s.prefix, name) }

// claim takes the store from any other backup, which stops at its next checkClaim.
func (s *s3Store) claim(ctx context.Context) (func() error, error) {
	s.token = rand.Text()
	return func() error { return nil }, s.put(ctx, ownerObject, []byte(s.token))
}

func (s *s3Store) checkClaim(ctx context.Context) error {
	owner, err := s.get(ctx, ownerObject, nil, maxNoteBytes)
	if err == nil && string(owner) != s.token {
		return errOtherBackup
	}
	return err
}

// put sends a checksum, so that the server refuses what was damaged on the way. Buckets with Object Lock
// insist on one.
func (s *s3Store) put(ctx context.Context, name string, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	_, err := s.client.Client.PutObject(ctx, s.bucket, s.key(name), bytes.NewReader(data), int64(len(data)),
		minio.PutObjectOptions{SendContentMd5: true, DisableContentSha256: true, DisableMultipart: true})
	return s.explain("write", name, err)
}

func (s *s3Store) get(ctx context.Context, name string, buffer []byte, maxBytes int64) (data []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	// The client tries a request again, but not a body that breaks off.
	for range s3Attempts {
		body, info, _, getErr := s.client.GetObject(ctx, s.bucket, s.key(name), minio.GetObjectOptions{})
		if getErr != nil {
			return nil, s.explain("read", name, getErr)
		}
		data, err = readObject(body, info.Size, buffer, maxBytes)
		_ = body.Close() // All that matters has been read.
		if err == nil || info.Size > maxBytes {
			break
		}
	}
	return data, s.explain("read", name, err)
}

func (s *s3Store) list(ctx context.Context, folder string) (names []string, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	prefix := s.key(folder) + "/"
	for object := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		if object.Err != nil {
			return nil, s.explain("list", folder, object.Err)
		}
		names = append(names, strings.TrimPrefix(object.Key, prefix))
	}
	return names, ctx.Err() // The listing ends in silence with its context.
}

func (s *s3Store) remove(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	return s.explain("remove", name, s.client.RemoveObject(ctx, s.bucket, s.key(name), minio.RemoveObjectOptions{}))
}

func (*s3Store) sync(string) error { return nil }

func (s *s3Store) explain(action, name string, err error) error {
	if err == nil {
		return nil
	}
	switch minio.ToErrorResponse(err).Code {
	case minio.NoSuchKey:
		err = fs.ErrNotExist
	case minio.NoSuchBucket:
		return fmt.Errorf("%s has no bucket %q; create it first", s.client.EndpointURL().Host, s.bucket)
	case minio.AccessDenied, minio.InvalidAccessKeyID, minio.SignatureDoesNotMatch:
		err = fmt.Errorf("%w; check the keys, and that they may list, read, write and delete there", err)
	}
	return fmt.Errorf("%s s3://%s/%s: %w", action, s.bucket, s.key(name), err)
}
