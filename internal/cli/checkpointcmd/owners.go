package checkpointcmd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"sync"

	"github.com/allocd/allocd/internal/access"
	"github.com/allocd/allocd/internal/rest"
	"github.com/allocd/allocd/statebackend/checkpoint"
)

const objectsPath = "/v1/objects"

// owners lets only a job's owner, and operators, reach its objects. A job is the first segment of
// their names. It belongs to the user who first stores in it, for as long as it has any.
type owners struct {
	storage
	next http.Handler
	// empty answers for a job that has no owner. The real store might gain one between check and read.
	empty http.Handler

	mu   sync.Mutex
	jobs map[string]*ownedJob
}

type ownedJob struct {
	user     string // "" if the record is lost, which leaves the job to operators
	requests int    // under way; the job keeps its owner until they end
}

func loadOwners(ctx context.Context, s storage) (*owners, error) {
	o := &owners{
		storage: s, jobs: map[string]*ownedJob{},
		next: checkpoint.NewCoordinator(s.objects), empty: checkpoint.NewCoordinator(checkpoint.NewMemory(checkpoint.Limits{})),
	}
	objects, err := s.objects.List(ctx, "")
	if err != nil {
		return nil, err
	}
	for _, object := range objects {
		name := jobOf(object.Name)
		if o.jobs[name] != nil {
			continue
		}
		var user []byte
		record, err := s.owners.Get(ctx, name)
		if err == nil {
			user, err = io.ReadAll(record)
			record.Close()
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		o.jobs[name] = &ownedJob{user: strings.TrimSpace(string(user))}
	}
	return o, nil
}

func jobOf(name string) string {
	job, _, _ := strings.Cut(name, "/")
	return job
}

func (o *owners) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	caller := access.CallerOf(r.Context())
	name, isObject := strings.CutPrefix(r.URL.Path, objectsPath+"/")
	if r.URL.Path == objectsPath {
		name = r.URL.Query().Get("prefix")
	}
	switch {
	case caller.ReadOnly:
		rest.WriteProblem(w, http.StatusForbidden, "forbidden", "this caller may read only /metrics and /healthz")
	case !isObject && r.URL.Path != objectsPath:
		o.next.ServeHTTP(w, r)
	case !isObject && !strings.Contains(name, "/") && (r.Method == http.MethodGet || r.Method == http.MethodHead):
		o.listJobs(w, r, caller, name)
	default:
		job, err := o.enter(r.Context(), caller, name, isObject && r.Method == http.MethodPut)
		switch {
		case errors.Is(err, errNotYours):
			rest.WriteProblem(w, http.StatusForbidden, "forbidden", err.Error())
		case errors.Is(err, fs.ErrInvalid):
			rest.WriteProblem(w, http.StatusBadRequest, "invalid_request", err.Error())
		case err != nil:
			rest.WriteProblem(w, http.StatusInternalServerError, "storage_failed", err.Error())
		case job == nil:
			o.empty.ServeHTTP(w, r)
		default:
			defer o.leave(jobOf(name), job)
			o.next.ServeHTTP(w, r)
		}
	}
}

var errNotYours = errors.New("belongs to another user; use another job name")

// enter returns the job that a request is about, or nil if that has no objects and gets none.
func (o *owners) enter(ctx context.Context, caller access.Caller, name string, stores bool) (*ownedJob, error) {
	user := caller.User
	if caller.Operator && user == access.Anyone {
		user = "operator" // which no caller is called
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	job := o.jobs[jobOf(name)]
	switch {
	case job == nil && !stores:
		return nil, nil
	case job == nil:
		job = &ownedJob{}
	case !job.admits(caller):
		return nil, fmt.Errorf("job %q %w", jobOf(name), errNotYours)
	}
	// An operator who adds to another's job takes it over. Or else whoever came first to a job's name
	// could read what root's task then stores there. A hold has no state, and comes of saving the job.
	isHold := job.user != "" && strings.HasPrefix(name, jobOf(name)+"/job.ledger/hold.")
	if stores && job.user != user && !isHold && !o.has(ctx, name) {
		if err := o.owners.Put(ctx, jobOf(name), strings.NewReader(user+"\n")); err != nil {
			return nil, err
		}
		job.user = user
	}
	job.requests++
	o.jobs[jobOf(name)] = job
	return job, nil
}

func (j *ownedJob) admits(caller access.Caller) bool {
	return caller.Operator || j.user != "" && j.user == caller.User
}

func (o *owners) has(ctx context.Context, name string) bool {
	_, err := o.objects.Get(ctx, name) // in memory, so there is nothing to close
	return err == nil
}

func (o *owners) leave(name string, job *ownedJob) {
	o.mu.Lock()
	defer o.mu.Unlock()
	ctx := context.Background()
	if job.requests--; job.requests == 0 && !o.objects.HasFolder(name) && !o.has(ctx, name) {
		delete(o.jobs, name)
		_ = o.owners.Delete(ctx, name) // a record without objects counts for nothing
	}
}

// listJobs answers a listing that may span jobs, with those that the caller may see.
func (o *owners) listJobs(w http.ResponseWriter, r *http.Request, caller access.Caller, prefix string) {
	visible := []checkpoint.Object{}
	o.mu.Lock()
	objects, err := o.objects.List(r.Context(), prefix)
	for _, object := range objects {
		if job := o.jobs[jobOf(object.Name)]; job != nil && job.admits(caller) {
			visible = append(visible, object)
		}
	}
	o.mu.Unlock()
	if err == nil { // or else the caller has gone
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		_ = json.NewEncoder(w).Encode(map[string]any{"objects": visible})
	}
}
