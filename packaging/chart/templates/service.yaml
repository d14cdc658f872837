apiVersion: v1
kind: Service
metadata:
  name: allocd
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "allocd.label" . | nindent 4 }}
spec:
  # A caller reaches its own node's daemon or none. Another node's paths would mean nothing to it.
  internalTrafficPolicy: Local
  selector:
    {{- include "allocd.label" . | nindent 4 }}
  ports:
    - {name: api, port: 7420, targetPort: api}
