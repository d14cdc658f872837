# A pod that gets a lease as a volume. It passes the "restricted" Pod Security level. See docs/kubernetes.md.
apiVersion: v1
kind: Pod
metadata:
  name: store
spec:
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: store
      image: busybox:1.37
      command: [sh, -ec, 'date >>/state/starts; trap exit TERM; sleep 86400 & wait']
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      volumeMounts:
        - {name: state, mountPath: /state}
  volumes:
    - name: state
      csi: {driver: allocd}
