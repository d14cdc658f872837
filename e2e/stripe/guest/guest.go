// Package guest boots a small Linux in QEMU, for tests and benchmarks that need real LVM and drives
// to destroy. The guest has no network but its own loopback, and needs no privileges on the host.
package guest

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
)

const qemu = "qemu-system-x86_64"

// Spec describes a guest.
type Spec struct {
	Kit      string            // the folder that "scripts/setup guest" filled
	Programs map[string]string // further programs for its PATH: name, then path on the host
	Drives   []int64           // the sizes of empty virtio disks, in MiB; the first is /dev/vda
}

// Guest is a running guest. Its methods are for one goroutine at a time.
type Guest struct {
	dir            string
	process        *exec.Cmd // nil until QEMU has started
	shell, monitor *channel
}

// Check says why this machine cannot run a guest from a kit, or returns nil.
func Check(kitDir string) error {
	if runtime.GOARCH != "amd64" {
		return errors.New("the guest borrows the host's programs, so the host must be amd64")
	}
	if _, err := lookPath(qemu); err != nil {
		return err
	}
	_, err := kit(kitDir).find(".unpacked")
	return err
}

// Boot starts a guest and waits until it takes scripts. It ends with Close, or with this process.
func Boot(ctx context.Context, spec Spec) (_ *Guest, err error) {
	g := &Guest{}
	if g.dir, err = os.MkdirTemp("", "allocd-guest-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("boot the guest: %w\n%s", err, g.console())
			g.Close()
		}
	}()
	if err := g.start(ctx, spec); err != nil {
		return nil, err
	}
	if _, err := g.shell.exchange(ctx, ""); err != nil {
		return nil, err
	}
	// QEMU has opened everything. Without names, a killed run leaves no large file behind.
	large, _ := filepath.Glob(filepath.Join(g.dir, "*.img"))
	for _, file := range large {
		_ = os.Remove(file) // Close tries again
	}
	return g, g.control(ctx, "qmp_capabilities", map[string]any{})
}

func (g *Guest) start(ctx context.Context, spec Spec) error {
	kernel, err := kit(spec.Kit).find("boot/vmlinuz-*")
	if err != nil {
		return err
	}
	if err := kit(spec.Kit).writeImage(ctx, filepath.Join(g.dir, "root.img"), spec.Programs); err != nil {
		return err
	}
	args := append(accelerators(),
		"-nodefaults", "-display", "none", "-no-reboot", "-m", "1536", "-cpu", "Westmere",
		"-kernel", kernel, "-initrd", "root.img",
		"-append", "console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0 cryptomgr.notests no_timer_check tsc=reliable",
		"-chardev", "file,id=console,path=console,append=on", "-serial", "chardev:console",
		"-chardev", "socket,id=shell,fd=3", "-serial", "chardev:shell",
		"-chardev", "socket,id=monitor,fd=4", "-mon", "chardev=monitor,mode=control",
	)
	for i, size := range spec.Drives {
		name := fmt.Sprintf("drive%d.img", i)
		if err := errors.Join(os.WriteFile(filepath.Join(g.dir, name), nil, 0o600), os.Truncate(filepath.Join(g.dir, name), size<<20)); err != nil {
			return err
		}
		args = append(args, "-drive", fmt.Sprintf("id=drive%d,file=%s,format=raw,if=virtio,cache=unsafe", i, name))
	}
	console, err := os.OpenFile(filepath.Join(g.dir, "console"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer console.Close()

	cmd := exec.Command(qemu, args...)
	cmd.Dir, cmd.Stderr = g.dir, console
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	for _, c := range []**channel{&g.shell, &g.monitor} {
		var farEnd *os.File
		if *c, farEnd, err = newChannel(); err != nil {
			return err
		}
		defer farEnd.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, farEnd)
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	g.process = cmd
	return nil
}

// accelerators asks for KVM only on a CPU that virtualizes. A paravirtual /dev/kvm opens without
// complaint, and then never boots a stock kernel.
func accelerators() []string {
	cpu, _ := os.ReadFile("/proc/cpuinfo")
	if regexp.MustCompile(`\b(vmx|svm)\b`).Match(cpu) {
		return []string{"-accel", "kvm", "-accel", "tcg"}
	}
	return []string{"-accel", "tcg"}
}

// Result is how a script ended.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Run runs a script with "sh -e". After an error the guest is of no further use.
func (g *Guest) Run(ctx context.Context, script string) (Result, error) {
	line, err := g.shell.exchange(ctx, base64.StdEncoding.EncodeToString([]byte(script+"\n"))+"\n")
	if err != nil {
		return Result{}, fmt.Errorf("run %q in the guest: %w\n%s", script, err, g.console())
	}
	parts := strings.Split(line, ",")
	if len(parts) != 3 {
		return Result{}, fmt.Errorf("the guest answered %q", line)
	}
	code, err := strconv.Atoi(parts[0])
	stdout, outErr := base64.StdEncoding.DecodeString(parts[1])
	stderr, errErr := base64.StdEncoding.DecodeString(parts[2])
	return Result{code, string(stdout), string(stderr)}, errors.Join(err, outErr, errErr)
}

// Output is Run for a script that must succeed.
func (g *Guest) Output(ctx context.Context, script string) (string, error) {
	result, err := g.Run(ctx, script)
	if err == nil && result.Code != 0 {
		err = fmt.Errorf("%q ended with code %d in the guest:\n%s%s", script, result.Code, result.Stdout, result.Stderr)
	}
	return strings.TrimSpace(result.Stdout), err
}

// Throttle limits a drive's reads and writes a second. Zero lifts a limit. As on a cloud volume,
// unused requests can be saved up: a second's worth, since QEMU's own tenth is next to none at low limits.
func (g *Guest) Throttle(ctx context.Context, drive, reads, writes int) error {
	return g.control(ctx, "block_set_io_throttle", map[string]any{
		"device": fmt.Sprintf("drive%d", drive),
		"iops":   0, "iops_rd": reads, "iops_wr": writes,
		"iops_rd_max": reads, "iops_wr_max": writes,
		"bps": 0, "bps_rd": 0, "bps_wr": 0,
	})
}

// ThrottleBytes limits a drive's bandwidth alone, for reads and for writes.
func (g *Guest) ThrottleBytes(ctx context.Context, drive, perSecond int) error {
	return g.control(ctx, "block_set_io_throttle", map[string]any{
		"device": fmt.Sprintf("drive%d", drive),
		"iops":   0, "iops_rd": 0, "iops_wr": 0,
		"bps": 0, "bps_rd": perSecond, "bps_wr": perSecond,
	})
}

// Destroy makes a drive answer every request with an error, for good.
func (g *Guest) Destroy(ctx context.Context, drive int) error {
	return g.control(ctx, "human-monitor-command", map[string]any{"command-line": fmt.Sprintf("drive_del drive%d", drive)})
}

// control sends a command in QEMU's machine protocol.
func (g *Guest) control(ctx context.Context, command string, arguments map[string]any) error {
	request, err := json.Marshal(map[string]any{"execute": command, "arguments": arguments})
	for send := string(request) + "\n"; err == nil; send = "" {
		var line string
		line, err = g.monitor.exchange(ctx, send)
		switch { // anything else is a greeting or an event
		case strings.HasPrefix(line, `{"return"`):
			return nil
		case strings.HasPrefix(line, `{"error"`):
			err = errors.New(line)
		}
	}
	return fmt.Errorf("tell QEMU to %s: %w", command, err)
}

// console returns the last of what the guest's kernel and QEMU have printed.
func (g *Guest) console() string {
	text, _ := os.ReadFile(filepath.Join(g.dir, "console"))
	return string(text[max(0, len(text)-4000):])
}

// Close pulls the plug and removes the drives.
func (g *Guest) Close() {
	if g.process != nil {
		_ = g.process.Process.Kill() // fails only if it has ended
		_ = g.process.Wait()
	}
	for _, c := range []*channel{g.shell, g.monitor} {
		if c != nil {
			c.conn.Close()
		}
	}
	os.RemoveAll(g.dir)
}
