//go:build slow

package packages

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/allocd/allocd/internal/testutil/testenv"
)

// Git is told to take the module's address for a local clone, and GOPRIVATE keeps the go command from asking a proxy for it.
const installFromGit = `
module=github.com/allocd/allocd
git clone -q --bare "$0" origin
commit=$(git -C "$0" rev-parse HEAD)
git -C origin branch -f installed $commit
export GOPRIVATE=$module GOBIN=$PWD GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$PWD/origin.insteadOf" GIT_CONFIG_VALUE_0=https://$module
go install $module/cmd/allocd@$commit
./allocd version | grep -q "$(echo $commit | cut -c-12)"
echo to be or not to be >text
./allocd demo --json text | jq -cS .counts

cd consumer
go mod init example.com/consumer
go get $module@$commit
go mod tidy
go build -o ../counter`

func TestInstallsFromGit(t *testing.T) {
	testenv.Program(t, "jq")
	dir := t.TempDir()
	must(t, os.CopyFS(dir+"/consumer", os.DirFS("testdata/consumer")))
	install := exec.CommandContext(t.Context(), "sh", "-ec", installFromGit, testenv.ModuleRoot())
	install.Dir = dir
	counts, err := output(install)
	must(t, err)
	if want := `{"be":2,"not":1,"or":1,"to":2}`; strings.TrimSpace(counts) != want {
		t.Errorf("the demo counted %s, want %s", counts, want)
	}
	counter := exec.CommandContext(t.Context(), dir+"/counter")
	counter.Env = []string{"ALLOCD_ADDR=" + testenv.StartBuild(t, dir+"/allocd").Addr}
	if got, err := output(counter); err != nil || got != "1" {
		t.Errorf("the other module's program counted %q: %v", got, err)
	}
}
