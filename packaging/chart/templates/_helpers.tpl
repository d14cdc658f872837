{{/* A node has one daemon and a cluster one driver, so there is one release, and its objects have fixed names. */}}
{{- define "allocd.label" -}}
app.kubernetes.io/name: allocd
{{- end }}

{{- define "allocd.socket" -}}
unix://{{ clean .Values.socketDir }}/allocd.sock
{{- end }}

{{/* Each setting that names a credential, and the key of a Secret that is mounted as /etc/allocd/credentials/SETTING. */}}
{{- define "allocd.credentials" -}}
{{- $_ := required "tokens.read.secret must name a Secret, since the daemon listens on the pod's address" .Values.tokens.read.secret }}
{{- $tls := .Values.tls.secret }}
{{- $zk := .Values.zookeeper }}
{{- $zkClient := ternary $zk.tls.secret "" $zk.tls.clientCertificate }}
{{- range $setting, $source := dict
  "read-token-file" .Values.tokens.read
  "token-file" .Values.tokens.task
  "operator-token-file" .Values.tokens.operator
  "tls-cert-file" (dict "secret" $tls "key" "tls.crt")
  "tls-key-file" (dict "secret" $tls "key" "tls.key")
  "zk-digest-file" $zk.digest
  "zk-ca-file" (dict "secret" $zk.tls.secret "key" "ca.crt")
  "zk-cert-file" (dict "secret" $zkClient "key" "tls.crt")
  "zk-key-file" (dict "secret" $zkClient "key" "tls.key") }}
{{- if $source.secret }}
{{ $setting }}: {{ toJson $source }}
{{- end }}
{{- end }}
{{- end }}

{{/* A disk outside the host's folders would lie in the container, where no task could reach it. */}}
{{- define "allocd.checkDisks" -}}
{{- range $disk := .Values.disks }}
{{- $path := $disk }}
{{- if kindIs "map" $disk }}{{ $path = $disk.path | default $disk.pattern | default "" }}{{ end }}
{{- if and (regexMatch "[*?[]" $path) (not (and (kindIs "map" $disk) (hasKey $disk "pattern"))) }}
{{- fail (printf "disks has %q as a path; write it as {pattern: %q}" $path $path) }}
{{- end }}
{{- $within := false }}
{{- range $.Values.diskRoots }}{{ $within = or $within (hasPrefix (print (clean .) "/") (print (clean $path) "/")) }}{{ end }}
{{- if not $within }}{{ fail (printf "disks has %q, which is in none of diskRoots %v" $path $.Values.diskRoots) }}{{ end }}
{{- end }}
{{- end }}

{{/* The daemon's configuration file. */}}
{{- define "allocd.config" -}}
{{- include "allocd.checkDisks" . }}
{{- $config := dict "dirs" .Values.disks "data-dir" .Values.dataDir "listen" (list (include "allocd.socket" .) "0.0.0.0:7420") }}
{{- with .Values.zookeeper.connect }}{{ $_ := set $config "zk" . }}{{ end }}
{{- range $setting, $_ := include "allocd.credentials" . | fromYaml }}
{{- $_ := set $config $setting (print "/etc/allocd/credentials/" $setting) }}
{{- end }}
{{- range $key, $_ := .Values.settings }}
{{- if regexMatch "^(dirs?|data.dir|listen|node.name|zk|.*.file)$" $key }}
{{- fail (printf "settings has %q, which the chart sets from its other values" $key) }}
{{- end }}
{{- end }}
{{- merge $config .Values.settings | toYaml }}
{{- end }}

{{/* What both containers have. A leased path must mean the same in each, and on the host. */}}
{{- define "allocd.container" -}}
image: {{ required "image must name your build of docker/Dockerfile" .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
env:
  - name: ALLOCD_NODE_NAME
    valueFrom:
      fieldRef: {fieldPath: spec.nodeName}
  - {name: ALLOCD_ADDR, value: {{ include "allocd.socket" . | quote }}}
  {{- if .Values.tokens.task.secret }}
  - {name: ALLOCD_TOKEN_FILE, value: /etc/allocd/credentials/token-file}
  {{- end }}
volumeMounts:
  {{- range $i, $root := .Values.diskRoots }}
  - {name: disks-{{ $i }}, mountPath: {{ quote $root }}, mountPropagation: HostToContainer}
  {{- end }}
  - {name: socket, mountPath: {{ quote .Values.socketDir }}}
  - {name: credentials, mountPath: /etc/allocd/credentials, readOnly: true}
{{- end }}
