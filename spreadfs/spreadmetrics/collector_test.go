package spreadmetrics

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/allocd/allocd/spreadfs"
)

func TestEachStoreShowsItsDisks(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for size, name := range []string{"idle", "odd \"name\xff"} {
		fs, err := spreadfs.Open(t.Context(), spreadfs.Options{Dirs: []spreadfs.Dir{{ID: "a", Path: t.TempDir()}, {ID: "b", Path: t.TempDir(), Weight: 1}}})
		if err != nil {
			t.Fatal(err)
		}
		defer fs.Close()
		file, err := fs.Create(filepath.Join(fs.Home(), "000001.sst"), vfs.WriteCategoryUnspecified)
		if err != nil {
			t.Fatal(err)
		}
		_, err = file.Write(make([]byte, 100*size))
		if err := errors.Join(err, file.Close()); err != nil {
			t.Fatal(err)
		}
		registry.MustRegister(NewCollector(fs, name))
	}
	want := `# HELP allocd_spread_stored_bytes Size of the tables on the disk.
# TYPE allocd_spread_stored_bytes gauge
allocd_spread_stored_bytes{disk="a",store="idle"} 0
allocd_spread_stored_bytes{disk="b",store="idle"} 0
allocd_spread_stored_bytes{disk="a",store="odd \"name�"} 0
allocd_spread_stored_bytes{disk="b",store="odd \"name�"} 100
`
	if err := testutil.GatherAndCompare(registry, strings.NewReader(want), "allocd_spread_stored_bytes"); err != nil {
		t.Error(err)
	}
	if problems, err := testutil.GatherAndLint(registry); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
}
