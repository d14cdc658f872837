{{- if .Values.csi.enabled -}}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: allocd
  labels:
    {{- include "allocd.label" . | nindent 4 }}
spec:
  volumeLifecycleModes: [Ephemeral]
  attachRequired: false
  podInfoOnMount: true
  fsGroupPolicy: File
{{- end }}
