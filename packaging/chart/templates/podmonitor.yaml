{{- if .Values.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: allocd
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (include "allocd.label" . | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "allocd.label" . | nindent 6 }}
  podMetricsEndpoints:
    - port: api
      interval: {{ .Values.podMonitor.interval }}
      authorization:
        credentials: {name: {{ quote .Values.tokens.read.secret }}, key: {{ quote .Values.tokens.read.key }}}
      {{- with .Values.tls.secret }}
      scheme: https
      tlsConfig:
        serverName: allocd.{{ $.Release.Namespace }}.svc
        ca:
          secret: {name: {{ quote . }}, key: {{ quote $.Values.tls.caKey }}}
      {{- end }}
      relabelings:
        # The alerts and the dashboard expect this job, where the operator would put NAMESPACE/allocd.
        - {action: replace, targetLabel: job, replacement: allocd}
        # A node's series go on from one pod to the next.
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
        - {action: labeldrop, regex: pod}
{{- end }}
