package diskload

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestResolveFindsTheRealDevicesOrNone(t *testing.T) {
	k := newKernel(t)
	for i, disk := range []string{"sda", "sdb", "sdc", "sdd"} {
		k.device(disk, fmt.Sprintf("8:%d", 16*i))
		k.device(disk+"/"+disk+"1", fmt.Sprintf("8:%d", 16*i+1))
	}
	k.device("md0", "9:0", "sdb/sdb1", "sdc/sdc1")
	k.device("md0/md0p1", "259:0")
	k.device("dm-0", "253:0", "sda", "sdb/sdb1")
	k.device("dm-1", "253:1", "md0/md0p1", "sdd")
	k.device("dm-2", "253:2", "sda", "unplugged")
	k.device("dm-3", "253:3", "dm-3")
	k.write("sys/block/dm-0/dm/name", "vg-lv\n")
	k.link("sys/fs/btrfs/one/devices/dm-0", "sys/block/dm-0")
	k.link("sys/fs/btrfs/two/devices/sdc1", "sys/block/sdc/sdc1")
	k.link("sys/fs/btrfs/two/devices/sdd", "sys/block/sdd")

	k.mount(1, "plain", "8:0", "ext4 /dev/sda rw")
	k.mount(2, "plain/hidden", "8:16", "ext4 /dev/sdb rw")
	k.mount(2, "plain", "8:32", "ext4 /dev/sdc rw")
	k.mount(1, "plain 2", "8:17", "xfs /dev/sdb1 rw")
	k.mount(1, "lvm", "253:0", "ext4 /dev/mapper/vg-lv rw")
	k.mount(1, "md", "259:0", "ext4 /dev/md0p1 rw")
	k.mount(1, "lvm-on-md", "253:1", "ext4 /dev/dm-1 rw")
	k.mount(1, "degraded", "253:2", "ext4 /dev/dm-2 rw")
	k.mount(1, "circle", "253:3", "ext4 /dev/dm-3 rw")
	k.mount(1, "btrfs-on-lvm", "0:40", "btrfs /dev/mapper/vg-lv rw")
	k.mount(1, "btrfs", "0:41", "btrfs /dev/sdd rw")
	k.mount(1, "overlay", "0:42", "overlay overlay rw,upperdir="+k.path(`plain\0402`))
	k.mount(1, "container", "0:43", "overlay overlay rw,upperdir="+k.path("out-of-sight"))
	k.mount(1, "own-upper", "0:44", "overlay overlay rw,upperdir="+k.path("own-upper"))
	k.mount(1, "read-only-overlay", "0:45", "overlay overlay ro,lowerdir=/a:/b")
	k.mount(1, "zfs", "0:46", "zfs tank/state rw")
	k.link("shortcut", "lvm")

	for dir, want := range map[string]Device{
		"plain":             {"sdc", []string{"sdc"}},
		"plain/hidden":      {"sdc", []string{"sdc"}},
		"plain 2":           {"sdb", []string{"sdb"}},
		"lvm":               {"dm-0", []string{"sda", "sdb"}},
		"shortcut":          {"dm-0", []string{"sda", "sdb"}},
		"md":                {"md0", []string{"sdb", "sdc"}},
		"lvm-on-md":         {"dm-1", []string{"sdb", "sdc", "sdd"}},
		"degraded":          {"dm-2", []string{"sda"}},
		"circle":            {"dm-3", []string{"dm-3"}},
		"btrfs-on-lvm":      {"dm-0", []string{"sda", "sdb"}},
		"btrfs":             {"sdc+sdd", []string{"sdc", "sdd"}},
		"overlay":           {"sdb", []string{"sdb"}},
		"container":         {},
		"own-upper":         {},
		"read-only-overlay": {},
		"zfs":               {},
		".":                 {},
	} {
		if diff := cmp.Diff(want, k.resolve(dir)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", dir, diff)
		}
	}

	k.step()
	k.run(tick, map[string]work{"sdc": reads(100, 4, 1), "sdd": reads(300, 4, 1)})
	if load, _ := k.monitor.Load("sdc+sdd"); load.ReadIOPS != 400 {
		t.Errorf("btrfs on two disks reads %v a second, want their sum of 400", load.ReadIOPS)
	}
	if _, known := k.monitor.Load(""); known {
		t.Error("an unknown device has a load")
	}
}

func TestResolveNamesAMissingPath(t *testing.T) {
	k := oneDisk(t)
	_, err := k.monitor.Resolve(k.path("gone"))
	if !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "gone") {
		t.Errorf("got %v", err)
	}
}

func TestUnreadableFiguresAreUnknownNotIdle(t *testing.T) {
	for name, test := range map[string]struct {
		spoil   func(*kernel)
		isError bool
	}{
		"unplugged": {spoil: func(k *kernel) { must(k.t, os.RemoveAll(k.path("sys/block/sda"))) }},
		"garbled":   {spoil: func(k *kernel) { k.write("sys/block/sda/stat", "what\n") }, isError: true},
		"cut short": {spoil: func(k *kernel) { k.write("sys/block/sda/stat", "900 0 9000\n") }, isError: true},
		"accounting off": {spoil: func(k *kernel) {
			k.write("sys/block/sda/mq/0", "")
			k.write("sys/block/sda/queue/iostats", "0\n")
			k.resolve("data")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			k := oneDisk(t)
			k.runOne(tick, reads(100, 4, 1))
			test.spoil(k)
			if err := k.monitor.Sample(k.now.Add(tick)); (err != nil) != test.isError {
				t.Errorf("Sample: %v", err)
			}
			if load, known := k.monitor.Load("sda"); known {
				t.Errorf("load is still known: %+v", load)
			}
		})
	}
}

func FuzzUnescapeUndoesTheKernelsEscapes(f *testing.F) {
	f.Add("/mnt/a b\\040\t,\n\\")
	kernelEscapes := strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`, ",", `\054`)
	f.Fuzz(func(t *testing.T, path string) {
		if got := unescape(kernelEscapes.Replace(path)); got != path {
			t.Errorf("%q came back as %q", path, got)
		}
		if got := unescape(path); len(got) > len(path) {
			t.Errorf("%q grew to %q", path, got)
		}
	})
}
