package packages

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/allocd/allocd/internal/testutil/testenv"
)

const (
	version = "v1.2.3-rc1"
	// asTask runs the rest of the line as a user that has nothing to do with the daemon's.
	asTask = "setpriv --reuid 4242 --regid 4242 --clear-groups "
	// copyJar also looks for a class that only a build against Flink 2 has.
	copyJar = `umask 077; mkdir /tmp/lib; jar=$(allocd flink-jar /tmp/lib); test $(stat -c %a $jar) = 644; grep -qa allocd/flink/ForStBackend.class $jar`
)

func TestBuiltFilesInstallAndRun(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.Program(t, "dpkg")
	testenv.Program(t, "rpm")
	testenv.Program(t, "systemctl")
	testenv.Program(t, "javac")
	flink := testenv.Flink(t, testenv.NewestFlink)
	dist := t.TempDir()
	// A release is built without cgo and with -trimpath, which would compile everything again.
	build := exec.CommandContext(t.Context(), testenv.Program(t, "make"), "dist",
		"ARCHES="+runtime.GOARCH, "VERSION="+version, "DIST="+dist, "FLINK_HOME="+flink, "BUILD_FLAGS=", "CGO_ENABLED="+goEnv(t, "CGO_ENABLED"))
	build.Dir = testenv.ModuleRoot()
	_, err := output(build)
	must(t, err)

	for name, test := range map[string]func(*testing.T, machine){
		"deb": deb.test, "rpm": rpm.test, "tarball": testTarball, "unit": testUnit,
	} {
		t.Run(name, func(t *testing.T) {
			m := boot(t)
			m.upload(dist, "dist")
			m.run("cd /tmp/dist && sha256sum --check SHA256SUMS")
			test(t, m)
		})
	}
}

// packageManager is the commands for one format of package.
type packageManager struct{ install, verify, version, upgrade, purge string }

var (
	deb = packageManager{
		install: "dpkg --install /tmp/dist/*.deb",
		verify:  "dpkg --verify allocd",
		version: "dpkg-query -W -f '${Version}' allocd",
		upgrade: "dpkg --install /tmp/dist/*.deb",
		purge:   "dpkg --purge allocd",
	}
	// On Debian, rpm knows of no other package, so it cannot check dependencies.
	rpm = packageManager{
		install: "rpm --install --nodeps /tmp/dist/*.rpm",
		verify:  "rpm --verify --nodeps allocd",
		version: "rpm --query --queryformat '%{VERSION}' allocd",
		upgrade: "rpm --reinstall --nodeps /tmp/dist/*.rpm",
		purge:   "rpm --erase allocd; rm /etc/allocd/allocd.yaml.rpmsave; rmdir /etc/allocd", // it saves edited settings
	}
)

func (p packageManager) test(t *testing.T, m machine) {
	if greeting := m.run(p.install); !strings.Contains(greeting, "list your disks") {
		t.Errorf("the first install said %q", greeting)
	}
	m.want(p.verify, "")
	m.want(p.version, "1.2.3~rc1")
	m.want("allocd version | cut -d' ' -f2", version)
	m.want("systemctl is-active allocd || true", "inactive")
	m.want("systemd-analyze verify --man=no allocd.service 2>&1", "")
	m.run("systemd-analyze security --threshold=25 allocd.service")
	m.run("source /usr/share/bash-completion/completions/allocd && complete -p allocd")
	m.run(copyJar + "\ngrep -x 'version: \"1.2.3-rc1\"' /usr/share/allocd/chart/Chart.yaml; grep AllocdDown /usr/share/allocd/chart/files/alerts.yml")

	t.Log("the demo runs without the checkout")
	var demo struct{ Counts map[string]int }
	must(t, json.Unmarshal([]byte(m.run("cd /tmp; echo to be or not to be >text; "+asTask+"allocd demo --json text")), &demo))
	if want := map[string]int{"to": 2, "be": 2, "or": 1, "not": 1}; !maps.Equal(demo.Counts, want) {
		t.Errorf("the demo counted %v, want %v", demo.Counts, want)
	}

	t.Log("in its sandbox, the daemon serves other users and cleans up after them")
	m.run(`mkdir /mnt/disk1; mount -t tmpfs -o mode=755 tmpfs /mnt/disk1
		sed -Ei 's|^#(  - /mnt/disk1/allocd)|\1|; s|^#(  - unix:)|\1|; s|^#task-group:.*|task-group: "4243"|' /etc/allocd/allocd.yaml
		systemctl enable --now allocd`)
	m.await("the daemon answers", "allocd status")
	m.want("stat -c %U /proc/$(systemctl show --value -p MainPID allocd)", "allocd")
	const write = ` -- sh -c 'umask 077; mkdir $ALLOCD_DIR/db; echo state >$ALLOCD_DIR/db/file; echo $ALLOCD_DIR'`
	byGroup := m.run("setpriv --reuid 4242 --regid 4242 --groups 4243 allocd run --job j --operator o --slot 0 --release" + write)
	m.await("the released directory is gone", "test ! -e "+byGroup+` && test -z "$(find /mnt/disk1 -name file)"`)
	const bySocket = asTask + "allocd run --addr unix:///run/allocd/allocd.sock --job j --operator o --slot 1"
	kept := m.run(bySocket + write)
	if !strings.HasPrefix(kept, "/mnt/disk1/allocd/") {
		t.Fatalf("the lease is at %s", kept)
	}

	t.Log("a reload adds disks, but only those that the sandbox allows")
	m.run(`rm -f /bin/kill /usr/bin/kill; mkdir /mnt/disk2; mount -t tmpfs tmpfs /mnt/disk2
		sed -i 's|^dirs:|&\n  - /mnt/disk2/allocd\n  - /srv/allocd|' /etc/allocd/allocd.yaml
		systemctl reload allocd`)
	m.await("the new disk is marked", "test -e /mnt/disk2/allocd/allocd-disk.json")
	m.await("the other is refused", "allocd status | grep '/srv/allocd.*read-only'")
	m.run(`mkdir /etc/systemd/system/allocd.service.d
		printf '[Service]\nReadWritePaths=-/srv\n' >/etc/systemd/system/allocd.service.d/override.conf
		systemctl daemon-reload; systemctl restart allocd`)
	m.await("the drop-in allows it", "test -e /srv/allocd/allocd-disk.json")

	t.Log("an upgrade restarts it and keeps the settings and the leases")
	const pid = "systemctl show --value -p MainPID allocd"
	before := m.run(pid)
	m.run(p.upgrade)
	if after := m.run(pid); after == before || after == "0" {
		t.Errorf("the daemon's process was %s and is %s", before, after)
	}
	m.want(bySocket+` -- sh -c 'cat $ALLOCD_DIR/db/file'`, "state")

	t.Log("a purge stops it and keeps the state")
	m.run(p.purge)
	m.want("systemctl is-active allocd || true", "inactive")
	m.want("find /usr/bin /usr/share/doc /etc -name allocd.yaml -o -name allocd -o -name allocd.service", "")
	m.want("cat "+kept+"/db/file", "state")
	m.run(`test -n "$(ls /var/lib/allocd)"`)
}

// testUnit mounts disks around the sandbox's back.
func testUnit(t *testing.T, m machine) {
	m.run(deb.install + `
		mkdir /data /srv/late /etc/systemd/system/allocd.service.d
		printf '[Service]\nReadWritePaths=-/srv/late\n' >/etc/systemd/system/allocd.service.d/override.conf
		echo 'tmpfs /srv/late tmpfs noauto 0 0' >>/etc/fstab
		printf 'dirs:\n  - /srv/late/allocd\n' >/etc/allocd/allocd.yaml
		systemctl daemon-reload; systemctl start allocd`)

	t.Log("the sandbox's own mount does not pass for a disk that is late")
	m.run("(allocd status || true) | grep '/srv/late is in /etc/fstab but is not mounted'; test ! -e /srv/late/allocd; mount /srv/late")
	m.await("the disk is marked", "test -e /srv/late/allocd/allocd-disk.json")

	t.Log("a disk outside the sandbox is refused by a reload as it is by a start")
	const refused = "(allocd status || true) | grep '/data/allocd.*ReadWritePaths' && test ! -e /data/allocd"
	m.run("mount -t tmpfs tmpfs /data; echo '  - /data/allocd' >>/etc/allocd/allocd.yaml; systemctl reload allocd")
	m.await("the disk is refused", refused)
	m.run("systemctl restart allocd; " + refused)
	m.run("echo ReadWritePaths=-/data >>/etc/systemd/system/allocd.service.d/override.conf; systemctl daemon-reload; systemctl restart allocd")
	m.run("test -e /data/allocd/allocd-disk.json")

	t.Log("a restart with bad settings fails")
	m.want("echo 'polcy: random' >>/etc/allocd/allocd.yaml; systemctl restart allocd || echo failed", "failed")
}

// testTarball runs the manual's own commands, and its drop-in that removes the capabilities.
func testTarball(t *testing.T, m machine) {
	manual := read(t, "docs/install.md")
	block := func(start string) string {
		_, rest, found := strings.Cut(manual, start)
		if !found {
			t.Fatalf("the manual has no %q", start)
		}
		rest, _, _ = strings.Cut(rest, "```")
		return start + rest
	}
	m.run("mkdir /etc/systemd/system/allocd.service.d; cat >/etc/systemd/system/allocd.service.d/override.conf <<END\n" +
		block("[Service]\nAmbientCapabilities") + "END")
	m.run("cd /tmp/dist\n" + strings.NewReplacer("sudo ", "", "amd64", runtime.GOARCH).Replace(block("tar -xzf")))
	m.run(copyJar)
	m.run("(! allocd flink-jar /tmp/flink/lib) 2>&1 | grep 'is no directory'")
	m.run("systemctl enable --now allocd")
	m.want("setpriv --reuid allocd --regid allocd --clear-groups allocd run --job j --operator o --slot 0 -- "+
		`sh -c 'touch $ALLOCD_DIR/file; echo $ALLOCD_DIR' | cut -d/ -f-4`, "/var/lib/allocd")
	m.want("grep CapEff /proc/$(systemctl show --value -p MainPID allocd)/status | cut -f2", "0000000000000000")
}

func TestBuildRefusesBadSettings(t *testing.T) {
	for setting, want := range map[string]string{"VERSION=latest": "not a version", "ARCHES=mips": "amd64 and arm64"} {
		build := exec.CommandContext(t.Context(), "../../packaging/build")
		build.Env = append(os.Environ(), "VERSION="+version, "DIST="+t.TempDir(), setting)
		if out, err := build.CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: got %q, %v; want an error with %q", setting, out, err, want)
		}
	}
}

func goEnv(t *testing.T, name string) string {
	value, err := output(exec.CommandContext(t.Context(), "go", "env", name))
	must(t, err)
	return value
}
