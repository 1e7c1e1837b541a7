package backup

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"

	"github.com/cordwood/cordwood/internal/vfs"
)

const (
	// ownerObject names the backup that began last. S3 has no lock that ends with its holder.
	ownerObject = "owner"
	// objectTimeout bounds the transfer of one object or one page of a listing, retries included.
	objectTimeout = 10 * time.Minute
	s3Attempts    = 5
	defaultRegion = "us-east-1"
)

// S3Options says where a store in S3 is. Nothing else is consulted: no file, and no instance's role.
type S3Options struct {
	// Location is s3://BUCKET or s3://BUCKET/PREFIX.
	Location string
	// Endpoint is the server's URL, or empty for Amazon's. Region is us-east-1 if it is empty.
	Endpoint, Region string
	// SessionToken is only for temporary keys.
	AccessKey, SecretKey, SessionToken string
}

type s3Store struct {
	client                   *s3.Client
	location, bucket, prefix string
	token                    string
}

// NewS3Store returns a store in a bucket that exists. It contacts nothing yet.
func NewS3Store(options S3Options) (Store, error) {
	bucket, prefix, _ := strings.Cut(strings.TrimPrefix(options.Location, "s3://"), "/")
	if !regexp.MustCompile(`^[\w.-]{3,255}$`).MatchString(bucket) {
		return nil, fmt.Errorf("%q is not s3://BUCKET/PREFIX", options.Location)
	}
	if options.AccessKey == "" || options.SecretKey == "" {
		return nil, errors.New("there are no keys for S3; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	settings := s3.Options{
		Region: cmp.Or(options.Region, defaultRegion), RetryMaxAttempts: s3Attempts,
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: options.AccessKey, SecretAccessKey: options.SecretKey, SessionToken: options.SessionToken}, nil
		}),
		// Many other servers refuse Amazon's newer checksums.
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenRequired,
	}
	if options.Endpoint != "" {
		endpoint, err := url.Parse(options.Endpoint)
		if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.Host == "" || endpoint.User != nil {
			return nil, errors.New("an S3 endpoint looks like https://HOST or http://HOST:PORT")
		}
		settings.BaseEndpoint, settings.UsePathStyle = &options.Endpoint, true
	}
	return &s3Store{client: s3.New(settings), location: options.Location, bucket: bucket, prefix: strings.Trim(prefix, "/")}, nil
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

// put sends the one checksum that all servers know, so that they refuse what was damaged on the way.
func (s *s3Store) put(ctx context.Context, name string, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	sum := md5.Sum(data)
	_, err := s.client.PutObject(ctx, &s3.PutObjectInput{
		Bucket: &s.bucket, Key: new(s.key(name)), Body: bytes.NewReader(data), ContentMD5: new(base64.StdEncoding.EncodeToString(sum[:])),
	})
	return s.explain("write", name, err)
}

func (s *s3Store) get(ctx context.Context, name string, buffer []byte, maxBytes int64) (data []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	// The client tries a request again, but not a body that breaks off.
	for range s3Attempts {
		object, getErr := s.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &s.bucket, Key: new(s.key(name))})
		if getErr != nil {
			return nil, s.explain("read", name, getErr)
		}
		if err = errors.New("the server did not give its length"); object.ContentLength != nil {
			data, err = readObject(object.Body, *object.ContentLength, buffer, maxBytes)
		}
		_ = object.Body.Close() // All that matters has been read.
		if err == nil || errors.Is(err, vfs.ErrTooLarge) {
			break
		}
	}
	return data, s.explain("read", name, err)
}

func (s *s3Store) list(ctx context.Context, folder string) (names []string, _ error) {
	prefix := s.key(folder) + "/"
	for pages := s3.NewListObjectsV2Paginator(s.client, &s3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: &prefix}); pages.HasMorePages(); {
		ctx, cancel := context.WithTimeout(ctx, objectTimeout)
		page, err := pages.NextPage(ctx)
		if cancel(); err != nil {
			return nil, s.explain("list", folder, err)
		}
		for _, object := range page.Contents {
			names = append(names, strings.TrimPrefix(aws.ToString(object.Key), prefix))
		}
	}
	return names, nil
}

func (s *s3Store) remove(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	_, err := s.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &s.bucket, Key: new(s.key(name))})
	if err = s.explain("remove", name, err); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (*s3Store) sync(string) error { return nil }

func (s *s3Store) explain(action, name string, err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		switch refusal.ErrorCode() {
		case "NoSuchKey":
			err = fs.ErrNotExist
		case "NoSuchBucket":
			return fmt.Errorf("the server has no bucket %q; create it first", s.bucket)
		case "AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken":
			err = fmt.Errorf("%w; check the keys, and that they may list, read, write and delete there", refusal)
		case "PermanentRedirect", "AuthorizationHeaderMalformed":
			err = fmt.Errorf("%w; give the bucket's region with --s3-region", refusal)
		}
	}
	return fmt.Errorf("%s s3://%s/%s: %w", action, s.bucket, s.key(name), err)
}
