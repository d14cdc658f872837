package spreadfs

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	stampVersion  = 1
	maxStampBytes = 16 << 20
)

var errNewerStamp = errors.New("written by a newer spreadfs; upgrade this program")

// stamp is the file that ties a directory to its store. Whenever the set of homes changes, every
// working directory gets a stamp of a new generation before any further write is acknowledged. So
// a home that missed a write can be told from one that did not, wherever either is mounted.
type stamp struct {
	Version int    `json:"version"`
	Store   string `json:"store"`
	// Generation grows with each stamping. It follows the clock where it can, so that of two
	// histories that never saw each other, the later wins.
	Generation int64 `json:"generation"`
	// Token names this directory.
	Token string `json:"token"`
	// Homes hold the mutable files, in order of preference.
	Homes []string `json:"homes"`
	// Members hold true copies. A directory that misses an Open is struck off, because Pebble may
	// then use the number of an unfinished table again.
	Members []string `json:"members"`
	// Strays are, by token, the unfinished or deleted tables on members that have not been swept.
	Strays map[string][]string `json:"strays,omitempty"`
}

func parseStamp(data []byte) (*stamp, error) {
	var head struct{ Version int }
	if err := json.Unmarshal(data, &head); err != nil {
		return nil, fmt.Errorf("damaged: %w", err)
	}
	if head.Version > stampVersion {
		return nil, fmt.Errorf("format version %d: %w", head.Version, errNewerStamp)
	}
	st := new(stamp)
	if err := json.Unmarshal(data, st); err != nil {
		return nil, fmt.Errorf("damaged: %w", err)
	}
	if st.Version < 1 || st.Store == "" || st.Generation <= 0 {
		return nil, errors.New("damaged: it lacks a version, store or generation")
	}
	return st, nil
}

// readStamp returns nil if the directory has no stamp.
func (s *FS) readStamp(d *dir) (*stamp, error) {
	file, err := s.base.Open(d.join(stampName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.NewSectionReader(file, 0, maxStampBytes))
	if err != nil {
		return nil, err
	}
	st, err := parseStamp(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", d.join(stampName), err)
	}
	return st, nil
}

func (s *FS) writeStamp(d *dir, st stamp) error {
	data, err := json.Marshal(st)
	if err != nil {
		return err
	}
	temp := d.join(stampName + tempSuffix)
	file, err := s.base.Create(temp, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.Write(append(data, '\n'))
	if err := errors.Join(err, syncAndClose(file)); err != nil {
		return err
	}
	if err := s.base.Rename(temp, d.join(stampName)); err != nil {
		return err
	}
	return s.syncDir(d)
}

// nextStamp returns a function that writes the next generation. The caller holds stampMu.
func (s *FS) nextStamp(homes []*dir) func(*dir) error {
	s.generation = max(s.generation+1, time.Now().UnixMicro())
	next := stamp{Version: stampVersion, Store: s.store, Generation: s.generation, Strays: map[string][]string{}}
	tokens := map[*dir]string{}
	for _, d := range s.allDirs() {
		if tokens[d] = d.token; d.token != "" {
			next.Members = append(next.Members, d.token)
		}
		if len(d.strays) > 0 {
			next.Strays[d.token] = d.strays
		}
	}
	for _, d := range homes {
		next.Homes = append(next.Homes, d.token)
	}
	return func(d *dir) error {
		own := next
		own.Token = tokens[d]
		return s.writeStamp(d, own)
	}
}

// changeHomes records a new set of homes, all of which must be up to date. It leaves out any that
// cannot be stamped, and fails if that is all of them. The joining directories come into use if
// they take their stamps.
func (s *FS) changeHomes(change func(homes []*dir) []*dir, joining ...*dir) error {
	s.stampMu.Lock()
	defer s.stampMu.Unlock()
	homes := change(s.homeDirs())
	if len(homes) == 0 {
		return errors.New("spreadfs: every home of the store has failed")
	}
	for {
		// Homes come first: no other directory may name a generation that no home has.
		write := s.nextStamp(homes)
		stamped, err := s.try(homes, write)
		if len(stamped) == 0 {
			return err
		}
		if len(stamped) == len(homes) {
			others := slices.DeleteFunc(without(s.allDirs(), homes...), func(d *dir) bool {
				return d.token == "" || d.failed() && !slices.Contains(joining, d)
			})
			witnesses, _ := s.try(others, write)
			for _, d := range append(witnesses, homes...) {
				d.member.Store(true)
				if slices.Contains(joining, d) {
					d.broken.Store(false)
				}
			}
			s.homes.Store(&homes)
			s.misstamped.Store(false)
			return nil
		}
		homes = stamped
	}
}

// mendStamps outranks a stamp that names a wrong home. Until it has, the homes must not change, since
// the next Open would take the store up from the wrong one.
func (s *FS) mendStamps() error {
	if !s.misstamped.Load() {
		return nil
	}
	return s.changeHomes(slices.Clone)
}
