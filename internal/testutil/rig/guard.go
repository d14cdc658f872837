package rig

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
)

// guardScript waits for its parent's death and then takes the rig down. It needs the signal as well
// as the end of its input, since a parent with a thread stuck on a frozen disk never closes the pipe.
// It holds the throttled devices open, so their numbers are still the rig's when it lifts the rules,
// which are its arguments in pairs of a file and a text.
// The test of the mount point matters: fsfreeze acts on whatever file system holds a path.
const guardScript = `
trap : USR1
read -r _
while [ $# -gt 0 ]; do
	for device in $DEVICES; do echo "$device $2" >"$1"; done
	shift 2
done
for disk in "$ROOT"/*; do
	while mountpoint -q "$disk"; do fsfreeze -u "$disk"; umount -l "$disk" || exit; done
done
rm -rf --one-file-system "$ROOT"
`

// guard is a process that cleans up after an owner that could not.
type guard struct {
	process *os.Process
	ended   chan struct{}
}

func startGuard(root string, disks []*Disk) (*guard, error) {
	cmd := exec.Command("sh", "-c", guardScript, "guard")
	for _, lifted := range rules(Limits{}) {
		cmd.Args = append(cmd.Args, lifted.file, lifted.text)
	}
	var devices []string
	for _, disk := range disks {
		devices = append(devices, disk.lower.number)
		cmd.ExtraFiles = append(cmd.ExtraFiles, disk.lower.File)
	}
	cmd.Env = append(os.Environ(), "ROOT="+root, "DEVICES="+strings.Join(devices, " "))
	// A session of its own keeps Ctrl-C from it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGUSR1}
	if _, err := cmd.StdinPipe(); err != nil {
		return nil, err
	}
	started, ended := make(chan error), make(chan struct{})
	go func() {
		// The signal is sent when the parent thread ends, so that thread must do nothing else.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(ended)
		started <- cmd.Start()
		_ = cmd.Wait() // it is killed when all goes well
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start the guard: %w", err)
	}
	return &guard{cmd.Process, ended}, nil
}

func (g *guard) dismiss() {
	_ = g.process.Kill() // fails only if it has ended
	<-g.ended
}
