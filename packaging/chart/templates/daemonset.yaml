{{- $kubelet := clean .Values.csi.kubeletDir -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: allocd
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "allocd.label" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "allocd.label" . | nindent 6 }}
  # No surge: two daemons cannot share a node's disks.
  updateStrategy:
    rollingUpdate: {maxUnavailable: {{ .Values.maxUnavailable }}}
  template:
    metadata:
      labels:
        {{- merge (include "allocd.label" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- $own := dict "checksum/config" (include "allocd.config" . | sha256sum) "kubectl.kubernetes.io/default-container" "allocd" }}
        {{- merge $own .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- range $key, $value := pick .Values "nodeSelector" "affinity" "tolerations" "priorityClassName" "imagePullSecrets" }}
      {{- if $value }}{{ dict $key $value | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      # A new pod with the old host name knows the disks for its own, and need not wait for them.
      hostname: allocd
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        # Kubernetes gives added capabilities to root alone.
        runAsUser: 0
        runAsGroup: 0
      containers:
        - name: allocd
          args: [serve, --config=/etc/allocd/config/allocd.yaml]
          {{- include "allocd.container" . | nindent 10 }}
            - {name: data, mountPath: {{ quote .Values.dataDir }}}
            - {name: config, mountPath: /etc/allocd/config, readOnly: true}
          ports:
            - {name: api, containerPort: 7420}
          {{- $get := dict "path" "/healthz" "port" "api" "scheme" (ternary "HTTP" "HTTPS" (empty .Values.tls.secret)) }}
          {{- range $kind, $timing := .Values.probes }}
          {{ $kind }}Probe:
            {{- merge (dict "httpGet" $get) $timing | toYaml | nindent 12 }}
          {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            # To hand a directory to a task's user, to keep it set-group-ID for the task group, and to remove what they wrote.
            capabilities:
              drop: [ALL]
              add: [CHOWN, DAC_OVERRIDE, FOWNER, FSETID]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
        {{- if .Values.csi.enabled }}
        - name: csi
          args: [csi, {{ print "--kubelet-dir=" $kubelet | quote }}, --node-name=$(ALLOCD_NODE_NAME)]
          {{- include "allocd.container" . | nindent 10 }}
            - {name: pods, mountPath: {{ print $kubelet "/pods" | quote }}, mountPropagation: Bidirectional}
            - {name: plugins, mountPath: {{ print $kubelet "/plugins_registry" | quote }}}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
          resources:
            {{- toYaml .Values.csi.resources | nindent 12 }}
          securityContext:
            # Only a privileged container's mounts may reach the host.
            privileged: true
            readOnlyRootFilesystem: true
        {{- end }}
      volumes:
        {{- range $i, $root := .Values.diskRoots }}
        - name: disks-{{ $i }}
          hostPath: {path: {{ quote $root }}, type: DirectoryOrCreate}
        {{- end }}
        - name: data
          hostPath: {path: {{ quote .Values.dataDir }}, type: DirectoryOrCreate}
        - name: socket
          hostPath: {path: {{ quote .Values.socketDir }}, type: DirectoryOrCreate}
        - name: config
          configMap: {name: allocd}
        - name: credentials
          projected:
            defaultMode: 256 # 0400
            sources:
              {{- range $setting, $source := include "allocd.credentials" . | fromYaml }}
              - secret: {name: {{ quote $source.secret }}, items: [{key: {{ quote $source.key }}, path: {{ $setting }}}]}
              {{- end }}
        {{- if .Values.csi.enabled }}
        - name: pods
          hostPath: {path: {{ print $kubelet "/pods" | quote }}, type: Directory}
        - name: plugins
          hostPath: {path: {{ print $kubelet "/plugins_registry" | quote }}, type: Directory}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        {{- end }}
