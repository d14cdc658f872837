package csi

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// counts is an amount of IO.
type counts [4]uint64

const readOps, writeOps, readBytes, writeBytes = 0, 1, 2, 3

// meter follows the IO that the kernel counts for a pod's control group.
type meter struct {
	cgroups, podUID string

	group string  // empty until the pod has one
	last  *counts // the kernel's, which fall when a container's group is removed
	total counts
}

// read adds one part in so many of the pod's IO on the devices since the last call, and returns the sum so far.
func (m *meter) read(devices []string, parts int) (total counts, known bool) {
	v1 := filepath.Join(m.cgroups, "blkio")
	root, count := v1, countV1
	if _, err := os.Stat(v1); err != nil {
		root, count = m.cgroups, countV2
	}
	if m.group == "" {
		m.group = findPod(root, m.podUID)
	}
	if m.group == "" || len(devices) == 0 {
		return total, false
	}
	var now counts
	for _, device := range devices {
		if count(m.group, device, &now) != nil {
			return total, false
		}
	}
	if m.last != nil {
		for i, before := range m.last {
			m.total[i] += (now[i] - min(before, now[i])) / uint64(parts)
		}
	}
	m.last = &now
	return m.total, true
}

// findPod looks for kubepods/burstable/podUID, for systemd's kubepods-burstable-podUID.slice with underscores
// in place of the dashes, and for either at another depth.
func findPod(root, uid string) string {
	for depth := range 5 {
		if found, _ := filepath.Glob(root + strings.Repeat("/*", depth) + "/*pod" + strings.ReplaceAll(uid, "-", "?") + "*"); len(found) > 0 {
			return found[0]
		}
	}
	return ""
}

// countV2 reads lines like "8:0 rbytes=1 wbytes=2 rios=3 wios=4".
func countV2(group, device string, sum *counts) error {
	_, err := add(filepath.Join(group, "io.stat"), device, sum, map[string]int{"rios": readOps, "wios": writeOps, "rbytes": readBytes, "wbytes": writeBytes})
	return err
}

// countV1 reads lines like "8:0 Read 1".
func countV1(group, device string, sum *counts) error {
	file := filepath.Join(group, "blkio.throttle.")
	listed, err := add(file+"io_serviced_recursive", device, sum, map[string]int{"Read": readOps, "Write": writeOps})
	if err != nil {
		return err
	}
	if !listed {
		// Newer kernels count only on a device that has been given a limit. Zero is "no limit", and a group that had one would be listed.
		return os.WriteFile(file+"read_iops_device", []byte(device+" 0"), 0)
	}
	_, err = add(file+"io_service_bytes_recursive", device, sum, map[string]int{"Read": readBytes, "Write": writeBytes})
	return err
}

// add sums the named figures of a device's lines, and reports whether it has any.
func add(path, device string, sum *counts, names map[string]int) (listed bool, err error) {
	text, err := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		words := strings.Fields(strings.ReplaceAll(line, "=", " "))
		for i := 1; i+1 < len(words) && words[0] == device; i += 2 {
			n, _ := strconv.ParseUint(words[i+1], 10, 64) // zero after an error
			if which, wanted := names[words[i]]; wanted {
				sum[which], listed = sum[which]+n, true
			}
		}
	}
	return listed, err
}

// deviceNumbers turns the daemon's name of a device into "major:minor" of each of its parts, or nothing if one is unknown.
func deviceNumbers(device string) (numbers []string) {
	for name := range strings.SplitSeq(device, "+") {
		number, err := os.ReadFile(filepath.Join("/sys/class/block", name, "dev"))
		if err != nil {
			return nil
		}
		numbers = append(numbers, strings.TrimSpace(string(number)))
	}
	return numbers
}
