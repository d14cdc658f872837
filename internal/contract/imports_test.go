package contract

import (
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/allocd/allocd/internal/testutil/testenv"
)

const module = "github.com/allocd/allocd/"

// mayImport lists, for each top-level folder, the others that it may import. All may import the shared
// libraries, which are the folders of internal/ that are not named here and import only each other.
var mayImport = map[string]string{
	"allocator":    "",
	"zkcounter":    "",
	"diskload":     "",
	"httpapi":      "allocator zkcounter",
	"client":       "",
	"spreadfs":     "client",
	"statebackend": "client spreadfs",
	"examples":     "client spreadfs statebackend",
	"cmd":          "internal/cli",

	// The wiring.
	"internal/daemon": "allocator diskload httpapi zkcounter",
	"internal/cli":    "allocator client diskload httpapi internal/daemon spreadfs statebackend zkcounter",

	// For tests only.
	"internal/testutil": "",
	"internal/contract": "internal/testutil",
}

// folder returns the top-level folder of one of our packages, or its folder in internal/.
func folder(pkg string) string {
	parts := strings.Split(strings.TrimPrefix(pkg, module), "/")
	if parts[0] == "internal" {
		return "internal/" + parts[1]
	}
	return parts[0]
}

func isShared(folder string) bool {
	_, listed := mayImport[folder]
	return !listed && strings.HasPrefix(folder, "internal/")
}

// goList returns a field of the packages that match, by their paths. Tests' imports do not count.
func goList(t *testing.T, field string, patterns ...string) map[string][]string {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", append([]string{"list", "-f", `{{.ImportPath}} {{join .` + field + ` " "}}`}, patterns...)...)
	list.Dir = testenv.ModuleRoot()
	out, err := list.Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("go list %v: %v", patterns, err)
	}
	found := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		words := strings.Fields(line)
		found[words[0]] = words[1:]
	}
	return found
}

func TestImportsPointDown(t *testing.T) {
	users := map[string]map[string]bool{} // of each shared library
	for pkg, imports := range goList(t, "Imports", "./...") {
		from := folder(pkg)
		for _, imported := range imports {
			if !strings.HasPrefix(imported, module) {
				continue
			}
			switch to := folder(imported); {
			case to == from:
			case isShared(to):
				if users[to] == nil {
					users[to] = map[string]bool{}
				}
				users[to][from] = true
			case !slices.Contains(strings.Fields(mayImport[from]), to):
				t.Errorf("%s imports %s", pkg, imported)
			}
		}
	}
	for library, folders := range users {
		if len(folders) == 1 {
			t.Errorf("only %s uses %s, so it belongs below that", slices.Collect(maps.Keys(folders))[0], library)
		}
	}
}

// These take facts and the time, and return decisions.
func TestPurePackagesDoNoIO(t *testing.T) {
	pure := []string{"internal/policy", "allocator/internal/core", "spreadfs/internal/plan"}
	io := []string{"os", "os/exec", "net", "net/http", "syscall", "golang.org/x/sys/unix", "github.com/cockroachdb/pebble/v2/vfs"}
	for pkg, imports := range goList(t, "Imports", "./...") {
		for _, imported := range imports {
			if slices.Contains(pure, strings.TrimPrefix(pkg, module)) && slices.Contains(io, imported) {
				t.Errorf("%s imports %s", pkg, imported)
			}
		}
	}
}

func TestProgramsLinkOnlyWhatTheyUse(t *testing.T) {
	const daemon = "allocd/allocator allocd/internal/config go-zookeeper "
	for pattern, forbidden := range map[string]string{
		"./allocator":                 "net/http prometheus go-zookeeper",
		"./statebackend":              "cockroachdb minio-go prometheus",
		"./statebackend/checkpoint":   "cockroachdb minio-go prometheus",
		"./statebackend/statemetrics": "cockroachdb minio-go",
		"./statebackend/pebblestate":  "minio-go",
		"./statebackend/...":          daemon,
		"./spreadfs/...":              daemon + "minio-go",
	} {
		for pkg, dependencies := range goList(t, "Deps", pattern) {
			for _, dependency := range dependencies {
				if slices.ContainsFunc(strings.Fields(forbidden), func(name string) bool { return strings.Contains(dependency, name) }) {
					t.Errorf("%s depends on %s", pkg, dependency)
				}
			}
		}
	}
}

func TestClientNeedsOnlyTheStandardLibrary(t *testing.T) {
	for _, dependency := range goList(t, "Deps", "./client")[module+"client"] {
		host, _, _ := strings.Cut(dependency, "/")
		if strings.Contains(host, ".") && !strings.HasPrefix(dependency, module+"internal/") {
			t.Errorf("client depends on %s", dependency)
		}
	}
}
