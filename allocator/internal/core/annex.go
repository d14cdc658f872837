package core

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allocd/allocd/allocator/internal/diskdir"
)

// Only a store can merge two of its directories. So when a spread or mirror lease that nobody uses has
// to leave a disk, its directory there moves whole into its folder on another, as an annex. To the next
// holder an annex is one more directory, which is always draining. Its id is "DISK.N".

func hostOf(id string) string {
	disk, _, _ := strings.Cut(id, ".")
	return disk
}

func validAnnex(id string, disks []string) bool {
	disk, number, _ := strings.Cut(id, ".")
	return slices.Contains(disks, disk) && diskdir.ValidName(number)
}

// dirsOn returns the ids of a lease's directories on a disk: the disk's own, and then its annexes.
func (t *terms) dirsOn(disk string) []string {
	ids := []string{disk}
	for _, id := range t.Annexes {
		if hostOf(id) == disk {
			ids = append(ids, id)
		}
	}
	return ids
}

// part names the folder that has one of the lease's directories and its lock.
func (t *terms) part(id string) string {
	if _, number, annex := strings.Cut(id, "."); annex {
		return diskdir.Annex(t.Name, number)
	}
	return t.Name
}

// Parts names the lease's folder, and then its annexes on a disk.
func (t *terms) Parts(disk string) (names []string) {
	for _, id := range t.dirsOn(disk) {
		names = append(names, t.part(id))
	}
	return names
}

// annex turns the directories on one disk into annexes on another, and returns their new ids in order.
func (t *terms) annex(from, to string) (ids []string) {
	leaving := t.dirsOn(from)
	for number := 1; len(ids) < len(leaving); number++ {
		if id := fmt.Sprint(to, ".", number); !slices.Contains(t.Annexes, id) {
			ids = append(ids, id)
		}
	}
	if t.home() == from {
		t.setHome(ids[max(0, slices.Index(leaving, t.HomeAnnex))])
	}
	t.dropDisk(from)
	t.Annexes = append(t.Annexes, ids...)
	return ids
}

// dropDisk takes a disk out of the lease, with the annexes on it.
func (t *terms) dropDisk(disk string) {
	t.Disks = without(t.Disks, disk)
	t.Annexes = slices.DeleteFunc(slices.Clone(t.Annexes), func(id string) bool { return hostOf(id) == disk })
}

// dropEmptyAnnexes follows a report. What is left of their folders goes with the lease's.
func (l *lease) dropEmptyAnnexes(report []DirIO) {
	for _, dir := range report {
		if dir.StoredBytes == 0 && dir.PinnedBytes == 0 && dir.Disk != l.HomeAnnex && slices.Contains(l.Annexes, dir.Disk) {
			l.Annexes = without(l.Annexes, dir.Disk)
		}
	}
}

// onDisk sums what a report says of a disk and of its annexes, past ones too, so that no counter falls.
func onDisk(report []DirIO, disk string) (sum DirIO, found bool) {
	for _, dir := range report {
		if hostOf(dir.Disk) == disk {
			found, sum = true, DirIO{
				Disk: disk, ReadOps: sum.ReadOps + dir.ReadOps, WriteOps: sum.WriteOps + dir.WriteOps,
				ReadBytes: sum.ReadBytes + dir.ReadBytes, WriteBytes: sum.WriteBytes + dir.WriteBytes, MovedBytes: sum.MovedBytes + dir.MovedBytes,
				StoredBytes: sum.StoredBytes + min(dir.StoredBytes, maxBytes), PinnedBytes: sum.PinnedBytes + min(dir.PinnedBytes, maxBytes),
				ReadMicros: sum.ReadMicros + dir.ReadMicros, Home: sum.Home || dir.Home,
			}
		}
	}
	return sum, found
}

// withAnnexes adds a lease's annexes to the views of its disks' directories, and keeps the home first.
func (l *lease) withAnnexes(dirs []Dir, disks *DiskSet) []Dir {
	for _, id := range l.Annexes {
		host := disks.byID[hostOf(id)]
		dir := Dir{Disk: id, State: Draining}
		if !host.reachable() {
			dir.State, _ = host.state()
		}
		dir.Path, dir.LockPath = host.paths(l.part(id))
		if id == l.HomeAnnex {
			dirs = slices.Insert(dirs, 0, dir)
		} else {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}
