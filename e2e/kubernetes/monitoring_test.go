package kubernetes_test

import (
	"encoding/json"
	"fmt"

	"github.com/allocd/allocd/internal/testutil/testenv"
)

type object = map[string]any

// testMonitoring does the Prometheus Operator's work: it turns the PodMonitor and the rules into a real Prometheus's files.
func (c cluster) testMonitoring() {
	type secretKey struct{ Name, Key string }
	var monitor struct {
		Selector            struct{ MatchLabels map[string]string }
		PodMetricsEndpoints [1]struct {
			Port, Interval, Scheme string
			Authorization          struct{ Credentials secretKey }
			TLSConfig              struct {
				ServerName string
				CA         struct{ Secret secretKey }
			}
			Relabelings []struct {
				Action       string   `json:"action"`
				Regex        string   `json:"regex,omitempty"`
				Replacement  string   `json:"replacement,omitempty"`
				TargetLabel  string   `json:"target_label,omitempty"`
				SourceLabels []string `json:"source_labels,omitempty"`
			}
		}
	}
	spec := c.run("kubectl -n allocd get podmonitor allocd -o jsonpath={.spec} | sed 's/targetLabel/target_label/g; s/sourceLabels/source_labels/g'")
	testenv.Must(c.t, json.Unmarshal([]byte(spec), &monitor))
	endpoint, pods := monitor.PodMetricsEndpoints[0], "kubectl -n allocd get pods -o json"
	for key, value := range monitor.Selector.MatchLabels {
		pods += " -l " + key + "=" + value
	}
	pod := func(query string) string { return c.run(pods + " | jq -er '.items[] | " + query + "'") }
	secret := func(s secretKey) string {
		c.run(fmt.Sprintf(`kubectl -n allocd get secret %s -o json | jq -er '.data[%q] | @base64d' >/run/%[1]s`, s.Name, s.Key))
		return "/run/" + s.Name
	}
	config, err := json.Marshal(object{ // JSON is YAML
		"global":     object{"evaluation_interval": "1s"},
		"rule_files": []string{"rules.json"},
		"scrape_configs": []object{{
			"job_name": "podMonitor/allocd/allocd/0", "scrape_interval": endpoint.Interval, "scheme": endpoint.Scheme,
			"authorization":   object{"credentials_file": secret(endpoint.Authorization.Credentials)},
			"tls_config":      object{"server_name": endpoint.TLSConfig.ServerName, "ca_file": secret(endpoint.TLSConfig.CA.Secret)},
			"relabel_configs": endpoint.Relabelings,
			"static_configs": []object{{
				"targets": []string{pod(".status.podIP") + ":" + pod(`.spec.containers[].ports[]? | select(.name == "`+endpoint.Port+`").containerPort`)},
				"labels":  object{"job": "allocd/allocd", "namespace": "allocd", "pod": pod(".metadata.name"), "__meta_kubernetes_pod_node_name": pod(".spec.nodeName")},
			}},
		}},
	})
	testenv.Must(c.t, err)
	c.write("/run/prometheus.json", string(config))
	c.run(`kubectl -n allocd get prometheusrule allocd -o jsonpath={.spec} >/run/rules.json
		setsid -f "$TOOLS/prometheus/bin/prometheus" --config.file /run/prometheus.json --storage.tsdb.path /run/prometheus \
		  --web.listen-address 127.0.0.1:9090 &>/run/node/log/prometheus`)

	const query = `"$TOOLS/prometheus/bin/promtool" query instant http://127.0.0.1:9090 `
	c.await(query + `'allocd_ready == 1' | grep -F '{instance="node1", job="allocd", namespace="allocd"}'`)
	c.await(query + `'count(device:allocd_saturated:avg5m) == 2' | grep '=> 2'`)
	// It would be pending by now.
	c.await(query + `'absent(ALERTS{alertname="AllocdDown"})' | grep '=> 1'`)
	c.want(`kubectl -n allocd get configmap -l grafana_dashboard=1 -o json | jq -r '.items[].data[] | fromjson.uid'`, "allocd")
}
