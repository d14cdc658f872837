package s3store

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"fmt"
	"io"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/allocd/allocd/statebackend/checkpoint/internal/stall"
	"github.com/allocd/allocd/statebackend/internal/objname"
)

const (
	firstPartSize = 8 << 20
	maxParts      = 10_000 // S3's limit
	abortTimeout  = 10 * time.Second
)

// partSize grows with the object, so that small ones take little memory and 430 GiB still fit.
func partSize(number int) int64 { return firstPartSize * int64(1+(number-1)/1000) }

// Put implements [checkpoint.Store]. It holds one part in memory: 8 MiB for objects up to 8 GB.
//
// It drives the upload itself because the client's own streaming takes a source that fails with
// io.ErrUnexpectedEOF for a whole one, and would store half an object.
func (s *Store) Put(ctx context.Context, name string, r io.Reader) error {
	if err := objname.Check(name); err != nil {
		return err
	}
	ctx, watch := stall.Start(ctx)
	defer watch.Close()
	u := &upload{Store: s, key: s.prefix + name, source: watch.Upload(r), watch: watch}
	last, err := u.readPart(1)
	switch {
	case err != nil:
	case last:
		_, err = s.client.PutObject(ctx, s.bucket, u.key, u.partReader(), int64(u.part.Len()), u.partMD5(), "",
			minio.PutObjectOptions{DisableContentSha256: true})
	default:
		err = u.inParts(ctx)
	}
	return s.failed(ctx, "write", name, err)
}

type upload struct {
	*Store
	key    string
	source io.Reader
	watch  *stall.Watch
	part   bytes.Buffer
}

func (u *upload) readPart(number int) (last bool, err error) {
	if number > maxParts {
		return false, fmt.Errorf("the object needs more than %d parts; spread the state over more slots", maxParts)
	}
	u.part.Reset()
	n, err := u.part.ReadFrom(io.LimitReader(u.source, partSize(number)))
	return n < partSize(number), err
}

// partReader can seek, which lets the client retry.
func (u *upload) partReader() io.Reader {
	part := bytes.NewReader(u.part.Bytes())
	return struct {
		io.Reader
		io.Seeker
	}{u.watch.Upload(part), part}
}

// partMD5 lets the server refuse a part that was damaged on its way.
func (u *upload) partMD5() string {
	sum := md5.Sum(u.part.Bytes())
	return base64.StdEncoding.EncodeToString(sum[:])
}

// inParts starts with the first part already read.
func (u *upload) inParts(ctx context.Context) error {
	id, err := u.client.NewMultipartUpload(ctx, u.bucket, u.key, minio.PutObjectOptions{})
	if err != nil {
		return err
	}
	if err = u.sendParts(ctx, id); err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
		_ = u.client.AbortMultipartUpload(ctx, u.bucket, u.key, id) // or else the bucket's lifecycle rule does it
	}
	return err
}

func (u *upload) sendParts(ctx context.Context, id string) error {
	var parts []minio.CompletePart
	for number := 1; u.part.Len() > 0; number++ {
		sent, err := u.client.PutObjectPart(ctx, u.bucket, u.key, id, number, u.partReader(), int64(u.part.Len()),
			minio.PutObjectPartOptions{Md5Base64: u.partMD5(), DisableContentSha256: true})
		if err != nil {
			return err
		}
		parts = append(parts, minio.CompletePart{PartNumber: number, ETag: sent.ETag})
		if int64(u.part.Len()) < partSize(number) {
			break
		}
		if _, err := u.readPart(number + 1); err != nil {
			return err
		}
	}
	_, err := u.client.CompleteMultipartUpload(ctx, u.bucket, u.key, id, parts, minio.PutObjectOptions{})
	return err
}
