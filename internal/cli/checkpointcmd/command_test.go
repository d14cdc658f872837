package checkpointcmd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/allocd/allocd/internal/testutil/s3test"
	"github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
	"github.com/allocd/allocd/statebackend/checkpoint/anystore"
)

const (
	job   = "page views\x1b[2J"
	token = "s3cret"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func execute(ctx context.Context, stdout, stderr io.Writer, args ...string) error {
	cmd := Command()
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetArgs(args)
	cmd.SetOut(stdout)
	cmd.SetErr(stderr)
	return cmd.ExecuteContext(ctx)
}

// expect runs a command, and matches its output, followed by "error: …" if it fails.
func expect(t *testing.T, pattern string, args ...string) {
	t.Helper()
	var out strings.Builder
	err := execute(t.Context(), &out, io.Discard, args...)
	if err != nil {
		out.WriteString("error: " + err.Error())
	}
	if got := out.String(); !regexp.MustCompile("(?s)"+pattern).MatchString(got) || strings.Contains(got, "\x1b") ||
		(err != nil) != strings.Contains(pattern, "error: ") {
		t.Errorf("%q: want %s, got:\n%s", args, pattern, got)
	}
}

// serve runs a coordinator that wants the token, and returns its address.
func serve(t *testing.T, args ...string) string {
	tokenFile := filepath.Join(t.TempDir(), "token")
	must(t, os.WriteFile(tokenFile, []byte(token+"\n"), 0o600))
	addr, _ := start(t, append(args, "--token-file", tokenFile, "--data-dir", t.TempDir())...)
	t.Setenv("ALLOCD_CHECKPOINT_TOKEN", token)
	return addr
}

// take has a slot, of two, store its part of some checkpoints.
func take(t *testing.T, store checkpoint.Store, operator string, slot int, ids ...uint64) error {
	s, err := statebackend.Open(t.Context(), statebackend.Config{Checkpoints: store, Job: job, Operator: operator, Slot: slot, Slots: 2})
	must(t, err)
	defer s.Close()
	seen, err := statebackend.NewMap(s, "seen", statebackend.String(), statebackend.Int64(), statebackend.Bool())
	must(t, err)
	if err := seen.Set("a", 7, true); !errors.Is(err, statebackend.ErrWrongSlot) {
		must(t, err)
	}
	for _, id := range ids {
		pending, err := s.Checkpoint(t.Context(), id, [][]byte{[]byte("line 7"), {0, 7}}[slot])
		must(t, err)
		if _, err := pending.Wait(t.Context()); err != nil {
			return err
		}
	}
	return nil
}

// overwrite changes, without changing their sizes, the objects whose names hold some text.
func overwrite(t *testing.T, store checkpoint.Store, text string) {
	objects, err := store.List(t.Context(), "")
	must(t, err)
	for _, object := range objects {
		if strings.Contains(object.Name, text) {
			must(t, store.Put(t.Context(), object.Name, bytes.NewReader(make([]byte, object.Size))))
		}
	}
}

func TestEveryStoreCanBeExamined(t *testing.T) {
	for name, locate := range map[string]func(*testing.T) string{
		"directory":   func(t *testing.T) string { return t.TempDir() },
		"coordinator": func(t *testing.T) string { return serve(t) },
		"bucket": func(t *testing.T) string {
			for name, value := range map[string]string{
				"AWS_ENDPOINT_URL_S3": s3test.Start(t).Endpoint, "AWS_REGION": "us-east-1",
				"AWS_ACCESS_KEY_ID": s3test.AccessKey, "AWS_SECRET_ACCESS_KEY": s3test.SecretKey, "AWS_SESSION_TOKEN": "",
			} {
				t.Setenv(name, value)
			}
			return "s3://" + s3test.Bucket + "/team/"
		},
	} {
		t.Run(name, func(t *testing.T) { examine(t, locate(t)) })
	}
}

func examine(t *testing.T, at string) {
	expect(t, `holds no checkpoints`, "list", at)
	expect(t, `"checkpoints": \[\]`, "list", at, "--json")
	expect(t, `error: .*holds no checkpoints`, "verify", at)

	store, err := openStore(at, anystore.Options{})
	must(t, err)
	must(t, errors.Join(take(t, store, "count", 0, 1, 2, 3), take(t, store, "count", 1, 1, 2)))
	expect(t, `"page views\\x1b\[2J" +count +1 +2/2 .* complete\n.* 2 +2/2 .* complete\n.* 3 +1/2 .* incomplete\n$`, "list", at)
	expect(t, `^Checkpoint 2 .*: complete\n.*line 7\n.*0x0007\n.*seen +map +string, int64 +bool\n$`, "inspect", at)
	expect(t, `"id": 3,.*"complete": false`, "inspect", at, "--id", "3", "--json")
	expect(t, `error: no checkpoint .* matches`, "inspect", at, "--job", "other")
	expect(t, `^ok .* 1\nok .* 2\nincomplete .* 3: .*1 of its 2`, "verify", at)
	expect(t, `error: none of these checkpoints is complete`, "verify", at, "--id", "3")

	saveAndDelete(t, at)

	overwrite(t, store, "chk-2/2.slot-1")
	expect(t, `^ok .* 1\ndamaged .* 2: .*slot-1.*checksum is wrong.*error: 1 of 3`, "verify", at)
	var out bytes.Buffer
	var document struct{ Checkpoints []verdict }
	err = execute(t.Context(), &out, io.Discard, "verify", at, "--json", "--id", "2")
	if must(t, json.Unmarshal(out.Bytes(), &document)); err == nil || document.Checkpoints[0].Result != damaged {
		t.Errorf("%v: %s", err, out.Bytes())
	}

	must(t, take(t, store, "other", 0, 1))
	expect(t, `error: .*choose with --job and --operator`, "inspect", at)
	expect(t, `^Checkpoint 1 .*other: incomplete`, "inspect", at, "--job", job, "--operator", "other")

	overwrite(t, store, ".json")
	expect(t, `unusable: .*corrupt`, "list", at)
	expect(t, `^damaged .* 1: .*error: 2 of 4`, "verify", at)
}

func saveAndDelete(t *testing.T, at string) {
	entry := `^\{"state":"seen","key":"a","map_key":7,"value":true\}\n$`
	expect(t, entry, "dump", at)
	expect(t, `error: .*checkpoint 3: no such complete`, "dump", at, "--id", "3")
	expect(t, `error: there is no state "sen", only \["seen"\]`, "dump", at, "--state", "sen")
	expect(t, `count +2 +2/2 .* savepoint v1.0\n$`, "save", at, "--savepoint", "v1.0")
	expect(t, `error: .*"v1.0".*already exists`, "save", at, "--savepoint", "v1.0", "--id", "1")
	expect(t, `error: .*checkpoint 3`, "save", at, "--savepoint", "x", "--id", "3")
	expect(t, `incomplete\n.* savepoint v1.0\n$`, "list", at)
	expect(t, `^Checkpoint 2 .*: savepoint v1.0\n`, "inspect", at, "--savepoint", "v1.0")
	expect(t, `^ok +savepoint v1.0\n$`, "verify", at, "--savepoint", "v1.0")
	expect(t, entry, "dump", at, "--savepoint", "v1.0")
	expect(t, `error: no checkpoint .* matches`, "dump", at, "--savepoint", "v1")
	expect(t, `error: name the savepoint`, "delete", at)
	expect(t, `error: .*"v1": no such`, "delete", at, "--savepoint", "v1")
	expect(t, `^$`, "delete", at, "--savepoint", "v1.0")
	expect(t, `"savepoints": \[\]`, "list", at, "--json")

	other := filepath.Join(t.TempDir(), "new")
	expect(t, `count +1 .* savepoint old\n$`, "save", at, "--savepoint", "old", "--id", "1", "--to", other)
	expect(t, entry, "dump", other)
	must(t, os.Remove(filepath.Join(other, "old.savepoint", "index.json")))
	expect(t, `savepoint old, unfinished`, "list", other)
}

func TestPebblesFilesAreReadAndLeaveNothing(t *testing.T) {
	const sample = "../../../statebackend/testdata/pebble-v1"
	saved, temp := t.TempDir(), t.TempDir()
	t.Setenv("TMPDIR", temp)
	for form, flag := range map[string]string{"portable": "--native=false", "pebble": "--native"} {
		expect(t, `savepoint`, "save", sample, "--to", saved, "--savepoint", form, flag)
		expect(t, `\n0 +`+form, "inspect", saved, "--savepoint", form)
		expect(t, `^\{"state":"words","key":"k","value":"v"\}\n$`, "dump", saved, "--savepoint", form, "--state", "words")
	}
	expect(t, `error: .*choose with --savepoint`, "dump", saved)
	if left, _ := os.ReadDir(temp); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestCoordinatorKeepsItsRulesAndLimits(t *testing.T) {
	addr := serve(t, "--max-checkpoint=0.1 kB")
	store, err := openStore(addr, anystore.Options{})
	must(t, err)
	if limit, ok := errors.AsType[*checkpoint.LimitError](take(t, store, "count", 0, 1)); !ok || limit.Limit != 100 {
		t.Errorf("got %v", limit)
	}

	for _, c := range []struct{ path, token, origin, want string }{
		{"/healthz", "", "", "ok"},
		{"/metrics", token, "", `allocd_coordinator_requests_total{code="413",method="put"} 1`},
		{"/metrics", "", "", "unauthorized"},
		{"/v1/objects", token, "http://other.example", "forbidden"},
	} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+addr+c.path, nil)
		must(t, err)
		request.Header.Set("Authorization", "Bearer "+c.token)
		request.Header.Set("Origin", c.origin)
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		body, _ := io.ReadAll(response.Body)
		if response.Body.Close(); !strings.Contains(string(body), c.want) {
			t.Errorf("%+v: %s", c, body)
		}
	}
	t.Setenv("ALLOCD_CHECKPOINT_TOKEN", "wrong")
	expect(t, `error: .*token is missing or wrong`, "list", addr)
}

func TestMistakesAreNamed(t *testing.T) {
	t.Setenv("AWS_ENDPOINT_URL", "")
	t.Setenv("AWS_ENDPOINT_URL_S3", "")
	expect(t, `error: .*no such directory`, "list", filepath.Join(t.TempDir(), "typo"))
	expect(t, `error: .*is not a directory`, "list", "command_test.go")
	expect(t, `error: .*want a directory, or an address`, "list", "hdfs://127.0.0.1/checkpoints")
	expect(t, `error: .*--s3-endpoint`, "list", "s3://bucket")
	expect(t, `error: .*three slashes`, "list", "file://mnt/checkpoints")
	expect(t, `error: a bucket is written`, "list", "S3://key:secret@bucket")
	expect(t, `error: .*not the path of a directory`, "serve", "--listen", "127.0.0.1:0", "--data-dir", "s3://bucket")
	expect(t, `error: .*folder above it, and --savepoint "v1"`, "dump", "store/v1.savepoint/")
	expect(t, `error: verify takes one STORE`, "verify")
	expect(t, `error: unknown command "lst"`, "lst")
	for _, bad := range []string{"0", "-1", "lots", "1,5GB", "99EiB"} {
		expect(t, `error: .*--max-total.*want a size`, "serve", "--listen", "127.0.0.1:0", "--max-total", bad)
	}
}
