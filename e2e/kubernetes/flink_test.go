package kubernetes_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/allocd/allocd/internal/testutil/testenv"
)

// flinkDeployment is what the operator would read of the example.
type flinkDeployment struct {
	Config      map[string]string `yaml:"flinkConfiguration"`
	JobManager  flinkRole         `yaml:"jobManager"`
	TaskManager flinkRole         `yaml:"taskManager"`
}

type flinkRole struct {
	Template struct{ Spec object } `yaml:"podTemplate"`
}

// testFlink runs the example's templates as plain pods, over TLS as the manual says, with a job that checks
// its own state. Its third disk comes late.
func (c cluster) testFlink(mountThirdDisk func()) {
	var file struct{ Spec flinkDeployment }
	testenv.Must(c.t, yaml.Unmarshal([]byte(example(c.t, "flink.yaml",
		`"allocd.allocd.svc:7420"}`, `"https://allocd.allocd.svc:7420"}`+"\n              - {name: ALLOCD_CA_FILE, value: /etc/allocd/ca.crt}")), &file))
	c.run(`kubectl -n jobs create secret generic allocd-task --from-literal=token=task --from-file=ca.crt=/run/tls.crt
		mkdir -m 777 /run/control`)
	config := file.Spec.Config
	maps.Copy(config, map[string]string{
		"env.java.home":     "/tools/java-11/lib/jvm",
		"env.java.opts.all": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData",

		"jobmanager.memory.process.size": "1024m", "taskmanager.memory.process.size": "1280m", "parallelism.default": "2",
		"heartbeat.timeout": "300000", "pekko.ask.timeout": "2min", "pekko.lookup.timeout": "2min", "pekko.startup-timeout": "2min",
		"cluster.registration.error-delay": "1000", "cluster.registration.max-timeout": "2000",

		"execution.checkpointing.interval": "3s", "state.checkpoints.dir": "file:///control/checkpoints",
		"restart-strategy.type": "fixed-delay", "restart-strategy.fixed-delay.attempts": "100",
		// These make a small state flush and compact as a large one does.
		"state.backend.rocksdb.memory.managed": "false", "state.backend.rocksdb.writebuffer.size": "512kb",
	})
	c.flinkPod("jobmanager", file.Spec.JobManager, config,
		"standalone-job.sh start-foreground -Djobmanager.rpc.address=$POD_IP --job-classname allocd.jobs.CountingJob /control 16384")
	config["jobmanager.rpc.address"] = c.await("kubectl -n jobs get pod jobmanager -o json | jq -er .status.podIP")
	c.flinkPod("taskmanager", file.Spec.TaskManager, config, "taskmanager.sh start-foreground -Dtaskmanager.host=$POD_IP")

	// spread waits until both subtasks have tables on so many disks, and returns their leases.
	spread := func(disks int) string {
		return c.await(fmt.Sprintf(`test $(ls /mnt/disks/*/allocd/leases/*/state/*.sst | xargs dirname | sort -u | wc -l) = %d
			%s map(select(.state == "active" and .io != null).id) | select(length == 2) | sort | join(" ")'`, 2*disks, leases))
	}
	before := spread(2)
	c.run("kubectl -n jobs logs taskmanager | grep 'JVM: .* 11/'")
	c.want("stat -c %a:%g /mnt/disks/*/allocd/leases/*/state | sort -u", "2770:9999")

	c.t.Log("the job runs on through an upgrade of the chart")
	c.run(upgrade + "--set image=example.com/allocd:v2\n" + rollOut)
	if after := spread(2); after != before {
		c.t.Errorf("the leases were %s and are %s", before, after)
	}

	c.t.Log("a retry gets leases from the new daemon, on a disk that was mounted meanwhile too, and its state is exact")
	mountThirdDisk()
	c.await("ls /run/control/checkpoints/*/chk-*/_metadata")
	c.run("rm /run/control/running; touch /run/control/fail")
	c.await("test -e /run/control/running")
	if after := spread(3); strings.Contains(before, after[:10]) {
		c.t.Errorf("the leases were %s and are %s", before, after)
	}
	c.run("touch /run/control/finish")
	c.want(`kubectl -n jobs wait pod/jobmanager --for 'jsonpath={.status.containerStatuses[0].state.terminated}' --timeout 3m >/dev/null
		kubectl -n jobs logs jobmanager | grep -o 'reached terminal state [A-Z]*'`, "reached terminal state FINISHED")
	c.run("kubectl -n jobs delete pods --all")
	c.await(leases + "length == 0'")
}

// flinkPod adds to a template what the operator would: the image, the command and the configuration. It also
// adds the mounts that the stand-in image needs, and the Service's name, since the cluster has no DNS.
func (c cluster) flinkPod(name string, role flinkRole, config map[string]string, command string) {
	settings, err := yaml.Marshal(config)
	testenv.Must(c.t, err)
	spec := role.Template.Spec
	main := spec["containers"].([]any)[0].(object)
	add := func(to object, key string, items ...any) {
		list, _ := to[key].([]any)
		to[key] = append(list, items...)
	}
	for volume, path := range map[string]string{"usr": "/usr", "tools": testenv.ToolsDir(), "control": "/run/control"} {
		add(spec, "volumes", object{"name": volume, "hostPath": object{"path": path}})
		add(main, "volumeMounts", object{"name": volume, "mountPath": "/" + volume, "readOnly": volume != "control"})
	}
	add(main, "env", object{"name": "SETTINGS", "value": string(settings)},
		object{"name": "POD_IP", "valueFrom": object{"fieldRef": object{"fieldPath": "status.podIP"}}})
	main["image"], spec["restartPolicy"] = "test.invalid/flink:1", "Never"
	main["command"] = []string{"bash", "-ec", `cd /opt/flink; echo "$SETTINGS" >conf/config.yaml
		printf '%s\n' rootLogger.level=INFO rootLogger.appenderRef.a.ref=a appender.a.name=a appender.a.type=CONSOLE >conf/log4j-console.properties
		JAVA_HOME=/tools/java-11/lib/jvm exec bin/` + command}
	add(spec, "hostAliases", object{
		"ip": c.run("kubectl -n allocd get service allocd -o jsonpath={.spec.clusterIP}"), "hostnames": []string{"allocd.allocd.svc"},
	})
	pod, err := json.Marshal(object{"apiVersion": "v1", "kind": "Pod", "metadata": object{"name": name}, "spec": spec})
	testenv.Must(c.t, err)
	c.apply("jobs", string(pod))
}
