package kubernetes_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allocd/allocd/internal/testutil/rig"
	"github.com/allocd/allocd/internal/testutil/rig/rigtest"
	"github.com/allocd/allocd/internal/testutil/testenv"
)

const (
	allocd = "kubectl -n allocd exec ds/allocd -- allocd "
	// leases starts a query over all of the node's leases, which ends with a quote.
	leases  = allocd + "status --json | jq -er '.leases | "
	rollOut = "kubectl -n allocd rollout status ds/allocd --timeout 3m"
	upgrade = "helm upgrade allocd packaging/chart -n allocd --reuse-values "
)

// TestNode is one story, since a cluster takes long to start. Each part builds on those before it.
func TestNode(t *testing.T) {
	testenv.Program(t, "jq")
	tool(t, "kubernetes/bin/kubelet")
	tool(t, "java-11/lib/jvm")
	tool(t, "prometheus/bin/prometheus")
	if _, err := os.Stat("/usr/share/java/zookeeper.jar"); err != nil {
		testenv.Missing(t, "Debian's ZooKeeper")
	}
	disks := rigtest.New(t, 3, rig.Spec{}).Paths()
	programs := buildPrograms(t)
	c := startCluster(t, filepath.Dir(disks[0]))
	c.loadImages(programs)
	mount := func(c cluster, i int) {
		c.run(fmt.Sprintf("mount --bind %q /mnt/disks/d%d", disks[i], i+1))
		c.await(fmt.Sprintf("%sstatus | grep 'd%d/allocd .* healthy'", allocd, i+1))
	}

	for _, part := range []struct {
		name string
		test func(c cluster)
	}{
		{"a node with no disk", func(c cluster) {
			c.install()
			mount(c, 0)
			mount(c, 1)
		}},
		{"volumes", cluster.testVolumes},
		{"the socket", cluster.testSocket},
		{"every setting", cluster.configureEverything},
		{"monitoring", cluster.testMonitoring},
		{"volumes after the upgrade", cluster.testVolumesLast},
		{"Flink", func(c cluster) { c.testFlink(func() { mount(c, 2) }) }},
		{"uninstall", func(c cluster) {
			c.run("helm uninstall allocd -n allocd; kubectl -n allocd delete pods --all")
			c.run("umount /mnt/disks/d?")
			c.want("grep -l /mnt/disks/d /proc/[0-9]*/mountinfo || true", "")
		}},
	} {
		if !t.Run(part.name, func(t *testing.T) { part.test(c.in(t)) }) {
			return
		}
	}
}

// install leaves the default namespace at the "restricted" level.
func (c cluster) install() {
	c.run(`kubectl create namespace allocd
		kubectl label namespace allocd pod-security.kubernetes.io/enforce=privileged
		kubectl label namespace default pod-security.kubernetes.io/enforce=restricted
		kubectl -n allocd create secret generic allocd-read --from-literal=token=reader
		kubectl apply --dry-run=server -f packaging/kubernetes/allocd.yaml
		helm install allocd packaging/chart -n allocd --set image=` + image + "\n" + rollOut)

	c.t.Log("it is ready for Kubernetes, takes no empty mount point for a disk, and tells a pod why it waits")
	c.run("kubectl apply -f packaging/kubernetes/volume.yaml")
	c.await("kubectl events --for pod/store | grep 'no mount matches'")
	c.want("find /mnt/disks -mindepth 2", "")
}

// example returns a shipped manifest with pairs of its words replaced.
func example(t *testing.T, name string, oldNew ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(testenv.ModuleRoot(), "packaging/kubernetes", name))
	testenv.Must(t, err)
	for i := 0; i < len(oldNew); i += 2 {
		if !strings.Contains(string(text), oldNew[i]) {
			t.Fatalf("%s has no %q", name, oldNew[i])
		}
	}
	return strings.NewReplacer(oldNew...).Replace(string(text))
}

func (c cluster) apply(namespace, manifest string) {
	c.t.Helper()
	c.write("/run/manifest.yaml", manifest)
	c.run("kubectl apply -f /run/manifest.yaml -n " + namespace)
}

// storePod is the example of a volume, under another name and with attributes.
func (c cluster) storePod(name, attributes string, oldNew ...string) {
	c.t.Helper()
	c.apply("default", example(c.t, "volume.yaml", append(oldNew,
		"metadata:\n  name: store", "metadata:\n  name: "+name, "{driver: allocd}", "{driver: allocd, volumeAttributes: {"+attributes+"}}")...))
}

func ofPod(pod, query string) string {
	return leases + `.[] | select(.job == "default/` + pod + `") | ` + query + "'"
}

func (c cluster) testVolumes() {
	c.storePod("other", "expectedSize: 10Mi", "runAsUser: 1000", "runAsUser: 2000\n    fsGroup: 3000")
	c.storePod("typo", "lables: fast")
	c.storePod("huge", "expectedSize: 10Gi")
	c.run("kubectl wait --for condition=Ready pod/store pod/other --timeout 3m")
	c.want(leases+"map(.disk) | unique | length'", "2")
	c.want("kubectl exec other -- stat -c %u:%g /state/starts", "2000:3000")
	c.await("kubectl events --for pod/typo | grep 'unknown volume attribute'")
	c.await("kubectl events --for pod/huge | grep 'room for'")
	c.run("kubectl delete pod typo huge")

	c.t.Log("the status has the pod's name, size and IO")
	c.run(`kubectl exec store -- sh -ec 'umask 077; mkdir /state/db; dd if=/dev/zero of=/state/db/file bs=1M count=8 conv=fsync
		while [ ! -e /state/stop ]; do dd if=/state/db/file of=/dev/null bs=4k count=100 iflag=direct; sleep 0.5; done >/dev/null 2>&1 &'`)
	c.await(ofPod("store", ".size_bytes >= 8388608 and .io.iops > 10"))
	c.await(ofPod("other", ".io != null and .io.iops < 1"))
	c.run(allocd + `status | grep -E '^default/store +state .* 8\.. MiB'`)
	c.run("kubectl exec store -- touch /state/stop")
}

func (c cluster) testSocket() {
	c.run("kubectl create namespace jobs")
	c.apply("jobs", example(c.t, "task.yaml", "image: example.com/stream-task:v1",
		"image: test.invalid/task:1\n      command: [sh, -c, 'trap exit TERM; sleep 86400 & wait']", "runAsUser: 9999", "runAsUser: 1000"))
	c.run("kubectl -n jobs wait --for condition=Ready pod/stream-task --timeout 3m")
	const task = "kubectl -n jobs exec stream-task -- "
	leased := c.run(task + `allocd run --job j --operator o --slot 0 --release -- sh -ec 'umask 077; mkdir $ALLOCD_DIR/db; touch $ALLOCD_DIR/db/own; echo $ALLOCD_DIR'`)
	c.await("test ! -e " + leased + ` && test -z "$(find /mnt/disks -name own)"`)
	c.run("(! " + task + "allocd disk cordon /mnt/disks/d1) 2>&1 | grep 'only an operator'")

	c.t.Log("with the disks and the same user as a volume's pod, it still cannot get into the volume")
	c.run("(! " + task + "ls " + c.run(ofPod("store", ".path")) + "/volume) 2>&1 | grep 'Permission denied'")
}

func (c cluster) configureEverything() {
	c.run(`setsid -f sh e2e/kubernetes/testdata/zookeeper.sh &>/run/node/log/zookeeper`)
	c.await("grep 'audit is disabled' /run/node/log/zookeeper") // its last words as it starts
	c.run(`kubectl apply -f e2e/kubernetes/testdata/monitoring-crds.yaml
		openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=allocd \
		  -addext subjectAltName=DNS:allocd.allocd.svc -keyout /run/tls.key -out /run/tls.crt
		kubectl -n allocd create secret tls allocd-tls --key /run/tls.key --cert /run/tls.crt
		kubectl -n allocd create secret generic allocd-task --from-literal=token=task
		kubectl -n allocd create secret generic allocd-operator --from-literal=token=operator
		kubectl -n allocd create secret generic allocd-zookeeper --from-literal=digest=allocd:password
		kubectl taint node node1 dedicated:NoSchedule
		` + upgrade + "-f e2e/kubernetes/testdata/everything.yaml\n" + rollOut + "\nkubectl taint node node1 dedicated-")
	c.await(allocd + "status --cluster | grep '^node1 .* https://node1:7420'")
	c.run("(! " + allocd + "disk cordon /mnt/disks/d1) 2>&1 | grep 'only an operator'")
}

func (c cluster) testVolumesLast() {
	const operator = " --token-file /etc/allocd/credentials/operator-token-file"
	c.storePod("labelled", "labels: fast")
	c.run("kubectl wait --for condition=Ready pod/labelled --timeout 3m")
	c.want(ofPod("labelled", ".path")+" | cut -d/ -f4", "d2")
	c.want("stat -c %a:%u $("+ofPod("labelled", ".path")+")", "700:0") // the task group has no part in it

	c.t.Log("neither a release nor a drain takes a volume from its pod")
	path := c.run(ofPod("store", ".path"))
	disk := strings.Split(path, "/leases/")[0]
	c.run("(! " + allocd + "release " + c.run(ofPod("store", ".id")) + operator + ") 2>&1 | grep 'delete the pod'")
	c.run("(! " + allocd + "disk drain --evict " + disk + operator + ") 2>&1 | grep 'delete the pod'")
	c.run(allocd + "disk uncordon " + disk + operator)
	c.want("kubectl exec store -- sh -ec 'touch /state/more; wc -c </state/db/file; wc -l </state/starts'", "8388608\n1")
	c.run("test -e " + path + "/volume/more")

	c.t.Log("a volume goes with its pod")
	c.run("kubectl delete pod store other labelled")
	c.want(leases+"length'", "0")
	c.await(`test -z "$(find /mnt/disks -name starts)" && ! grep kubernetes.io~csi /proc/self/mountinfo`)
}
