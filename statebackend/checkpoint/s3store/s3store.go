// Package s3store keeps checkpoints in a bucket of Amazon S3 or of a server that speaks its protocol.
//
//	store, err := s3store.New(s3store.Config{
//		Endpoint:  "https://s3.eu-west-1.amazonaws.com",
//		Bucket:    "checkpoints",
//		AccessKey: os.Getenv("AWS_ACCESS_KEY_ID"),
//		SecretKey: os.Getenv("AWS_SECRET_ACCESS_KEY"),
//	})
//
// It uses the credentials that it is given, and looks for no others.
package s3store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/checkpoint/internal/stall"
	"github.com/allocd/allocd/statebackend/internal/objname"
)

// Config names a bucket and says how to reach it.
type Config struct {
	Endpoint string // https://host[:port] or http://host[:port]; a bare host means https
	Bucket   string // must exist
	Prefix   string // an optional folder within the bucket
	Region   string // if empty, the server is asked

	// With no keys and no Credentials, requests are anonymous.
	AccessKey, SecretKey, SessionToken string
	// Credentials replaces the keys with ones that rotate, such as those of a role.
	Credentials *credentials.Credentials
	// Transport is optional: for a private certificate authority, say.
	Transport http.RoundTripper
}

// Store is a [checkpoint.Store] in a bucket. A call fails once the server has made no progress for a minute.
type Store struct {
	client         *minio.Core
	bucket, prefix string
}

// attempts bounds the tries of one request, and so the wait for a server that is down.
const attempts = 5

// New checks the configuration. It makes no connection.
func New(config Config) (*Store, error) {
	endpoint, err := parseEndpoint(config.Endpoint)
	if err != nil {
		return nil, err
	}
	s := &Store{bucket: strings.TrimSpace(config.Bucket), prefix: strings.Trim(config.Prefix, "/")}
	if err := s3utils.CheckValidBucketName(s.bucket); err != nil {
		return nil, fmt.Errorf("S3 bucket %q: %w", config.Bucket, err)
	}
	if s.prefix != "" {
		s.prefix += "/"
	}
	accessKey, secretKey := strings.TrimSpace(config.AccessKey), strings.TrimSpace(config.SecretKey)
	if (accessKey == "") != (secretKey == "") {
		return nil, errors.New("S3 credentials: give both the access key and the secret key, or neither")
	}
	if config.Credentials == nil {
		config.Credentials = credentials.NewStaticV4(accessKey, secretKey, strings.TrimSpace(config.SessionToken))
	}
	s.client, err = minio.NewCore(endpoint.Host, &minio.Options{
		Creds:      config.Credentials,
		Secure:     endpoint.Scheme == "https",
		Region:     strings.TrimSpace(config.Region),
		Transport:  config.Transport,
		MaxRetries: attempts,
	})
	if err != nil {
		return nil, fmt.Errorf("S3 endpoint %s: %w", endpoint.Host, err)
	}
	return s, nil
}

func parseEndpoint(text string) (*url.URL, error) {
	full := strings.TrimRight(strings.TrimSpace(text), "/")
	if !strings.Contains(full, "://") {
		full = "https://" + full
	}
	u, err := url.Parse(full)
	if err != nil || u.Hostname() == "" || u.Path != "" || strings.ContainsAny(full, "@?#") || (u.Scheme != "http" && u.Scheme != "https") {
		// The text is not repeated, because it may hold keys.
		return nil, errors.New("S3 endpoint: want http(s)://host[:port] with no path or keys, such as https://s3.eu-west-1.amazonaws.com")
	}
	return u, nil
}

// String returns the store as s3://bucket/prefix/.
func (s *Store) String() string { return "s3://" + s.bucket + "/" + s.prefix }

// Get implements [checkpoint.Store].
func (s *Store) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	if err := objname.Check(name); err != nil {
		return nil, err
	}
	ctx, watch := stall.Start(ctx)
	body, _, _, err := s.client.GetObject(ctx, s.bucket, s.prefix+name, minio.GetObjectOptions{})
	if err != nil {
		defer watch.Close()
		return nil, s.failed(ctx, "read", name, err)
	}
	return watch.Download(body), nil
}

// List implements [checkpoint.Store]. It leaves out objects whose names are not valid.
func (s *Store) List(ctx context.Context, prefix string) ([]checkpoint.Object, error) {
	if !objname.Possible(prefix) {
		return nil, ctx.Err()
	}
	ctx, watch := stall.Start(ctx)
	defer watch.Close()
	var objects []checkpoint.Object
	for info := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: s.prefix + prefix, Recursive: true}) {
		if info.Err != nil {
			return nil, s.failed(ctx, "list", prefix, info.Err)
		}
		watch.Progress()
		name, ours := strings.CutPrefix(info.Key, s.prefix)
		if ours && strings.HasPrefix(name, prefix) && objname.Check(name) == nil {
			objects = append(objects, checkpoint.Object{Name: name, Size: info.Size})
		}
	}
	// The client ends a cancelled listing in silence, and a short one could get live files deleted.
	if err := ctx.Err(); err != nil {
		return nil, s.failed(ctx, "list", prefix, err)
	}
	slices.SortFunc(objects, func(a, b checkpoint.Object) int { return strings.Compare(a.Name, b.Name) })
	return objects, nil
}

// Delete implements [checkpoint.Store].
func (s *Store) Delete(ctx context.Context, name string) error {
	if err := objname.Check(name); err != nil {
		return err
	}
	ctx, watch := stall.Start(ctx)
	defer watch.Close()
	err := s.failed(ctx, "delete", name, s.client.RemoveObject(ctx, s.bucket, s.prefix+name, minio.RemoveObjectOptions{}))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (s *Store) failed(ctx context.Context, action, name string, err error) error {
	if err == nil {
		return nil
	}
	switch minio.ToErrorResponse(err).Code {
	case minio.NoSuchKey:
		err = fs.ErrNotExist
	case minio.NoSuchBucket:
		err = errors.New("the bucket does not exist; create it first")
	case minio.AccessDenied, "InvalidAccessKeyId", "SignatureDoesNotMatch":
		err = fmt.Errorf("%w (check the keys, and that they may list, read, write and delete here)", err)
	}
	if ctx.Err() != nil {
		err = stall.Reason(ctx)
	}
	return fmt.Errorf("%s at %s: %s %q: %w", s, s.client.EndpointURL().Host, action, name, err)
}
