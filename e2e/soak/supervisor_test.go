package soak

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/allocd/allocd/client"
	"github.com/allocd/allocd/statebackend"
	"github.com/allocd/allocd/statebackend/checkpoint"
)

// task is the supervisor's side of a process that counts events. It starts the process again
// whenever it ends, and restores each checkpoint that it reports.
type task struct {
	*run
	spec      taskSpec
	node      *node
	store     checkpoint.Store
	process   atomic.Pointer[os.Process]
	completed atomic.Uint64
	// checking is set while the task waits for its checkpoint to be restored.
	checking  atomic.Bool
	lastWords atomic.Pointer[string]
	// flips and fills count the faults that have hit its store.
	flips, fills atomic.Int64
}

func (r *run) newTasks(nodes []*node) (tasks []*task) {
	memory := checkpoint.NewMemory(checkpoint.Limits{})
	coordinator := httptest.NewServer(checkpoint.NewCoordinator(memory))
	r.t.Cleanup(coordinator.Close)
	for i, spec := range []taskSpec{
		{Job: "memory", Coordinator: coordinator.URL},
		{Job: "filesystem"},
		{Job: "pebble-single", Pebble: true},
		{Job: "pebble-spread", Pebble: true, Placement: client.Spread},
		{Job: "pebble-mirror", Pebble: true, Placement: client.Mirror},
	} {
		spec.Addr, spec.Checkpoints = nodes[i%len(nodes)].front.URL, inMemory(r.t)
		spec.Stacks = filepath.Join(inMemory(r.t), "stacks")
		task := &task{run: r, node: nodes[i%len(nodes)], spec: spec, store: checkpoint.NewDir(spec.Checkpoints)}
		if spec.Coordinator != "" {
			task.store = memory
		}
		task.lastWords.Store(new("nothing"))
		tasks = append(tasks, task)
	}
	return tasks
}

func (t *task) signal(signal syscall.Signal) {
	if process := t.process.Load(); process != nil {
		_ = process.Signal(signal) // it may have just ended
	}
}

// stacks asks the process what it is doing. Unlike SIGQUIT, that works while a thread is stuck on a disk.
func (t *task) stacks() string {
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		if stacks, err := os.ReadFile(t.spec.Stacks); err == nil {
			return string(stacks)
		}
		t.signal(syscall.SIGUSR1)
	}
	return "it did not answer; it last ended with " + *t.lastWords.Load()
}

// supervise ends after a run of the process that was asked to stop.
func (t *task) supervise(ctx context.Context) {
	for ctx.Err() == nil {
		var stderr bytes.Buffer
		err := t.runOnce(ctx, &stderr)
		words := fmt.Sprintf("%v\n%s", err, stderr.Bytes()[max(0, stderr.Len()-3000):])
		t.lastWords.Store(&words)
		// A task may give up when its disk fails, but never crash, and must end cleanly once all is well.
		if exit, ok := errors.AsType[*exec.ExitError](err); ok && (exit.ExitCode() > exitFailed || (ctx.Err() != nil && len(t.found()) == 0)) {
			t.violate("task %s: %.6000s\n…\n%s", t.spec.Job, stderr.String(), words)
		}
		pause(ctx, 200*time.Millisecond)
	}
}

func (t *task) runOnce(ctx context.Context, stderr io.Writer) error {
	spec, err := json.Marshal(t.spec)
	if err != nil {
		return err
	}
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), taskVariable+"="+string(spec)), stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	stdin, _ := cmd.StdinPipe() // these fail only if called twice or late
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		return err
	}
	t.process.Store(cmd.Process)
	defer context.AfterFunc(ctx, func() {
		stdin.Close()
		time.AfterFunc(2*time.Minute, func() { _ = cmd.Process.Signal(syscall.SIGQUIT) })
	})()

	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		var id uint64
		event, _, _ := strings.Cut(lines.Text(), " ")
		_, err := fmt.Sscanf(lines.Text(), event+" %d", &id)
		switch {
		case err == nil && event == "restored" && id < t.completed.Load():
			err = fmt.Errorf("it restored checkpoint %d, although %d was complete", id, t.completed.Load())
		case err == nil && event == "completed":
			t.checking.Store(true)
			err = t.restore(id)
			t.completed.Store(id)
			t.checking.Store(false)
			t.checkpoints.Add(1)
			fmt.Fprintln(stdin, "checked")
		}
		if err != nil {
			t.violate("task %s, %q: %v", t.spec.Job, lines.Text(), err)
		}
	}
	return cmd.Wait()
}

// restore opens a checkpoint as another node would, with no local files.
func (t *task) restore(id uint64) error {
	dir, err := os.MkdirTemp("/dev/shm", "allocd-soak")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	config := t.spec.config(t.store)
	config.Dir, config.RestoreID, config.ReadOnly = dir, id, true
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	store, err := statebackend.Open(ctx, config)
	if err != nil {
		return err
	}
	defer store.Close()
	c, err := openCounts(store)
	if err != nil {
		return err
	}
	return c.verify()
}

// awaitProgress gives the task time to show that it has recovered.
func (t *task) awaitProgress() {
	// On a busy machine, checking a checkpoint takes long. That time is not the task's.
	const patience = 2 * time.Minute
	for range 3 {
		last := t.completed.Load()
		for deadline := time.Now().Add(patience); t.completed.Load() == last; time.Sleep(50 * time.Millisecond) {
			if t.checking.Load() {
				deadline = time.Now().Add(patience)
			} else if time.Now().After(deadline) {
				t.violate("task %s did not recover; it last ended with %s", t.spec.Job, *t.lastWords.Load())
				return
			}
		}
	}
}
