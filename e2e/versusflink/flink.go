package main

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

//go:embed Jobs.java
var javaSource []byte

// flinkJobs is Flink's side, compiled.
type flinkJobs struct{ classPath string }

func compileFlinkJobs(ctx context.Context, flinkHome, dir string) (flinkJobs, error) {
	if jars, _ := filepath.Glob(filepath.Join(flinkHome, "lib", "flink-dist*.jar")); len(jars) == 0 {
		return flinkJobs{}, fmt.Errorf("%q has no lib/flink-dist*.jar; set FLINK_HOME, or run \"scripts/setup flink\"", flinkHome)
	}
	job := flinkJobs{classPath: dir + ":" + filepath.Join(flinkHome, "lib", "*")}
	source := filepath.Join(dir, "Jobs.java")
	if err := os.WriteFile(source, javaSource, 0o600); err != nil {
		return job, err
	}
	if out, err := exec.CommandContext(ctx, "javac", "-proc:none", "-cp", job.classPath, source).CombinedOutput(); err != nil {
		return job, fmt.Errorf("javac: %w\n%s", err, out)
	}
	return job, nil
}

// run runs a workload on one of Flink's backends, with its files in dir.
func (j flinkJobs) run(ctx context.Context, dir, backend string, w workload) (measured, error) {
	// The heap has room for the hashmap's state and for Flink itself. RocksDB's memory lies outside it.
	args := []string{
		"-Xms2g", "-Xmx2g", "-XX:+UseG1GC", "-cp", j.classPath,
		"--add-opens=java.base/java.util=ALL-UNNAMED", "--add-opens=java.base/java.lang=ALL-UNNAMED",
	}
	for name, value := range map[string]any{
		"java.io.tmpdir": dir, "backend": backend, "job": w.job.name, "keys": w.keys, "events": w.events, "rounds": warmUpRounds + w.rounds,
		"memory": memoryBytes, "pause": w.pause.Milliseconds(), "cpu": w.cpuTime,
	} {
		args = append(args, fmt.Sprintf("-D%s=%v", name, value))
	}
	cmd := exec.CommandContext(ctx, "java", append(args, "Jobs")...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return measured{}, fmt.Errorf("run Flink with %s: %w\n%s", backend, err, stderr.String())
	}
	figures := map[string][]int64{}
	for line := range strings.Lines(string(out)) {
		kind, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		if figure, err := strconv.ParseInt(text, 10, 64); err == nil {
			figures[kind] = append(figures[kind], figure)
		}
	}
	if all := warmUpRounds + w.rounds; len(figures["state"]) != all || len(figures["bare"]) != all || len(figures["checksum"]) != 1 {
		return measured{}, fmt.Errorf("run Flink with %s: unexpected output:\n%s", backend, out)
	}
	m := measured{checksum: figures["checksum"][0]}
	for round := warmUpRounds; round < warmUpRounds+w.rounds; round++ {
		m.bare = append(m.bare, float64(figures["bare"][round])/float64(w.events))
		m.checkpoints += figures["checkpoints"][round]
	}
	for _, spent := range figures["state"][warmUpRounds:] {
		m.state = append(m.state, float64(spent)/float64(w.events)-median(m.bare))
	}
	return m, nil
}
