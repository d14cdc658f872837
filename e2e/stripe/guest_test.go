package stripe_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// The drives of the guest, by what they are for.
const (
	stripeDrives = "/dev/vda /dev/vdb /dev/vdc /dev/vdd"
	raid10Drives = "/dev/vde /dev/vdf /dev/vdg /dev/vdh"
	xfsDrives    = "/dev/vdi /dev/vdj"
	spareDrives  = "/dev/vdk /dev/vdl /dev/vdm"
)

const wipeSpares = "for d in /dev/vdk /dev/vdl; do dd if=/dev/zero of=$d bs=1M count=2 conv=fsync; done"

// One guest serves all parts, because booting takes longer than most of them.
func TestRealLVM(t *testing.T) {
	m := boot(t, 64, 64, 64, 64, 48, 48, 48, 48, 600, 700, 64, 64, 64)
	t.Run("a device with data is refused by the command and by an older script", m.testRefusals)
	t.Run("a run finishes over the remains of another, or undoes itself", m.testRemains)
	t.Run("XFS is aligned and odd names stay text", m.testXFS)
	t.Run("a stripe serves leases, shows its laggard and dies with one member", m.testStripe)
	t.Run("a volume is followed to another disk", m.testMove)
	t.Run("raid10 outlives a member", m.testRAID10)
	t.Run("volumes on the same disks share one turn", m.testSharedDisks)
}

// build runs the script for some arguments, and checks the usable size that it promised.
func (m machine) build(t testing.TB, group, args string) (script string) {
	t.Helper()
	script = m.sh(t, fmt.Sprintf("allocd stripe --vg %s %s >/tmp/%[1]s.sh; cat /tmp/%[1]s.sh", group, args))
	size := m.sh(t, fmt.Sprintf("sh /tmp/%s.sh >&2; blockdev --getsize64 /dev/%[1]s/state", group))
	contains(t, script, "("+size+" bytes)")
	return script
}

func (m machine) testRefusals(t *testing.T) {
	const command = "allocd stripe /dev/vdk /dev/vdl"
	const fingerprint = "sync; for d in /dev/vdk /dev/vdl; do head -c 131072 $d; done | md5sum"
	const erase = "; dd if=/dev/zero of=/dev/vdl bs=1M count=2 conv=fsync; blockdev --rereadpt /dev/vdl"
	const partition = "echo ,16M | sfdisk -q /dev/vdl"
	m.sh(t, command+" >/tmp/old.sh")
	for _, c := range []struct{ setUp, want, undo string }{
		{"mkfs.ext4 -q /dev/vdl; mount -r /dev/vdl /mnt", "is mounted on /mnt", "umount /mnt"},
		{"mkswap /dev/vdl; swapon /dev/vdl", "is in use as swap", "swapoff /dev/vdl"},
		{"mkfs.ext4 -q /dev/vdl", "carries a signature (ext4)", ":"},
		{"pvcreate /dev/vdl", "carries a signature (LVM2_member)", ":"},
		{partition, "is partitioned (vdl1)", ":"},
		{partition + "; dd if=/dev/zero of=/dev/vdl count=1 conv=fsync", "is partitioned (vdl1)", ":"},
		{"echo label:dos | sfdisk -q /dev/vdl", "is partitioned (a dos table)", ":"},
		{"blockdev --setro /dev/vdl", "is read-only", "blockdev --setrw /dev/vdl"},
	} {
		before := m.sh(t, "{ "+c.setUp+"; } >&2; "+fingerprint)
		m.fails(t, command, "/dev/vdl "+c.want)
		m.fails(t, "sh /tmp/old.sh", "/dev/vdl", "nothing was changed")
		if m.sh(t, fingerprint) != before {
			t.Errorf("after %q, a refusal changed a device", c.setUp)
		}
		m.sh(t, c.undo+erase)
	}

	m.fails(t, "mkdir /mnt/allocd; touch /mnt/allocd/file; sh /tmp/old.sh", "/mnt/allocd is not a free, empty directory")
	m.sh(t, "rm -r /mnt/allocd; mknod /tmp/twin b $(tr : ' ' </sys/block/vdk/dev); ln -s vdl /dev/alias")
	m.fails(t, "allocd stripe /dev/vdk /tmp/twin /dev/vdl /dev/alias",
		"/tmp/twin is the same device as /dev/vdk", "/dev/alias is the same device as /dev/vdl")

	// Names can come to mean other disks between printing a script and running it.
	m.sh(t, "allocd stripe /dev/vdk /dev/alias >/tmp/alias.sh")
	m.fails(t, "ln -sf vdk /dev/alias; sh /tmp/alias.sh", "the same one now")
	m.fails(t, "ln -sf vdj /dev/alias; sh /tmp/alias.sh", "another size now")

	contains(t, m.sh(t, partition+"; allocd stripe /dev/vdk /dev/vdl1"), "check /dev/vdl1 16777216")
	m.sh(t, ":"+erase)
}

func (m machine) testRemains(t *testing.T) {
	const undo = "umount /mnt/again; vgremove -f again; pvremove /dev/vdk /dev/vdl"
	for range 2 {
		m.build(t, "again", "--mount /mnt/again /dev/vdk /dev/vdl")
		m.sh(t, undo)
		contains(t, m.sh(t, "blkid -p -O 1048576 /dev/vdk"), "ext4")
	}
	m.sh(t, "sed 's|^  mkfs.ext4|  false|' /tmp/again.sh >/tmp/broken.sh")
	m.fails(t, "sh /tmp/broken.sh >&2", "taken down again")
	m.sh(t, "sh /tmp/again.sh </dev/null; "+undo+"; "+wipeSpares)
}

func (m machine) testMove(t *testing.T) {
	m.sh(t, `vgcreate moving /dev/vdk /dev/vdl; lvcreate --size 16m --name state moving /dev/vdk
		mkfs.ext4 -q /dev/moving/state; mkdir /mnt/moving; mount /dev/moving/state /mnt/moving`)
	t.Cleanup(func() { m.sh(t, "umount /mnt/moving; vgremove -f moving; "+wipeSpares) })
	d := m.serve(t, "/mnt/moving")
	liesOn := func(device string) func(diskView) bool {
		return func(disk diskView) bool {
			return disk.State == "healthy" && len(disk.Members) == 1 && disk.Members[0].Device == device
		}
	}
	d.await(t, "it lies on vdk", liesOn("vdk"))
	m.sh(t, "pvmove --interval 1 /dev/vdk")
	d.await(t, "it lies on vdl", liesOn("vdl"))
}

func (m machine) testXFS(t *testing.T) {
	const dir = `'/mnt/a b;$(touch pwned)"\'`
	m.sh(t, `ln -s vdi '/dev/disk $(touch pwned)'`)
	script := m.build(t, "x", `--fs xfs --stripe-size 256k --mount `+dir+` '/dev/disk $(touch pwned)' /dev/vdj`)
	contains(t, script, "Warning: unequal sizes", "100 MiB stays unused")
	contains(t, m.sh(t, "mountpoint -q "+dir+"; test ! -e pwned; umount "+dir+"; xfs_db -r -c sb -c 'p unit width' /dev/x/state"),
		"unit = 64", "width = 128")

	fstab := regexp.MustCompile(`/etc/fstab:\n#\s+(.*)`).FindStringSubmatch(script)[1]
	m.sh(t, "cat >/etc/fstab <<'END'\n"+fstab+"\nEND\nmount -a; mountpoint -q "+dir+"; rm /etc/fstab")

	m.fails(t, "allocd stripe "+xfsDrives, "/dev/vdi is held by dm-", "/dev/vdj is held by dm-")
}

func (m machine) testStripe(t *testing.T) {
	m.build(t, "s", "--mount /mnt/s "+stripeDrives)
	contains(t, strings.Join(strings.Fields(m.sh(t, "dumpe2fs -h /dev/s/state; lvs --noheadings -o segtype,stripes,stripe_size s")), " "),
		"RAID stride: 16", "RAID stripe width: 64", "striped 4 64.00k")
	d := m.serve(t, "/mnt/s")
	m.writeState(t)

	m.fails(t, "sh /tmp/s.sh", "nothing was changed")
	m.sh(t, readState)

	must(t, m.Throttle(t.Context(), 2, 5, 0)) // so few that even a guest with little CPU can ask for more
	m.sh(t, `for i in 0 1 2 3 4 5 6 7; do
		while test ! -e /tmp/stop; do dd if=/dev/s/state of=/dev/null iflag=direct bs=64k count=32 skip=$((i*33)); done >/dev/null 2>&1 &
	done`)
	disk := d.await(t, "vdc is the laggard", func(disk diskView) bool { return disk.laggards() == "vdc" })
	if len(disk.Members) != 4 {
		t.Errorf("the members are %+v", disk.Members)
	}
	for _, member := range disk.Members {
		if member.Load.ReadIOPS == 0 {
			t.Errorf("%s shows no reads", member.Device)
		}
	}
	d.awaitText(t, "allocd status", `vda[^\n]*\n.*vdb[^\n]*\n.*vdc[^\n]*holds.*\n.*vdd`)
	d.awaitText(t, "wget -qO- http://127.0.0.1:7420/metrics | grep member", `(?s)laggard{[^}]*"vda"[^}]*} 0.*laggard{[^}]*"vdc"[^}]*} 1`)
	m.sh(t, "touch /tmp/stop")
	must(t, m.Throttle(t.Context(), 2, 0, 0))

	must(t, m.Destroy(t.Context(), 1))
	m.fails(t, "echo 3 >/proc/sys/vm/drop_caches; cat $(cat /tmp/dir)/state >/dev/null", "")
	d.await(t, "the disk is out of use", func(disk diskView) bool { return disk.State == "failing" || disk.State == "read-only" })
	m.fails(t, requestLease(1), "503")
	m.fails(t, "allocd stripe /dev/vdb /dev/vdk", "/dev/vdb ")
}

func (m machine) testRAID10(t *testing.T) {
	m.build(t, "r", "--level raid10 --mount /mnt/r "+raid10Drives)
	d := m.serve(t, "/mnt/r")
	m.writeState(t)
	d.awaitText(t, "lvs -o sync_percent r", `100\.00`)

	must(t, m.Destroy(t.Context(), 4))
	m.sh(t, readState)
	m.writeState(t)
	m.sh(t, requestLease(1))
	contains(t, m.sh(t, "dmesg"), "Operation continuing on 3 devices")
	if disk := d.disks(t)[0]; disk.State != "healthy" || len(disk.Members) != 4 {
		t.Errorf("the volume is %+v", disk)
	}
}

func (m machine) testSharedDisks(t *testing.T) {
	drives := strings.Fields(spareDrives)
	m.sh(t, fmt.Sprintf(`vgcreate two %s %s
		for v in a b; do lvcreate --stripes 2 --size 48m --name $v two; done
		for d in /dev/two/a /dev/two/b %s; do mkfs.ext4 -q $d; mkdir /mnt/${d##*/}; mount $d /mnt/${d##*/}; done`,
		drives[0], drives[1], drives[2]))
	d := m.serve(t, "/mnt/a", "/mnt/b", "/mnt/vdm")
	for slot := range 12 {
		m.sh(t, requestLease(slot))
	}
	for _, disk := range d.disks(t) {
		if want := map[string]int{"/mnt/a": 3, "/mnt/b": 3, "/mnt/vdm": 6}[disk.Path]; disk.Leases != want {
			t.Errorf("%s has %d leases, want %d", disk.Path, disk.Leases, want)
		}
	}
}
