# Rendered from the Helm chart by "make manifests". Set the image in both containers. See docs/kubernetes.md.
---
# Source: allocd/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: allocd
  namespace: allocd
  labels:
    app.kubernetes.io/name: allocd
data:
  allocd.yaml: |
    data-dir: /var/lib/allocd
    dirs:
    - pattern: /mnt/disks/*/allocd
    listen:
    - unix:///run/allocd/allocd.sock
    - 0.0.0.0:7420
    read-token-file: /etc/allocd/credentials/read-token-file

---
# Source: allocd/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: allocd
  namespace: allocd
  labels:
    app.kubernetes.io/name: allocd
spec:
  # A caller reaches its own node's daemon or none. Another node's paths would mean nothing to it.
  internalTrafficPolicy: Local
  selector:
    app.kubernetes.io/name: allocd
  ports:
    - {name: api, port: 7420, targetPort: api}

---
# Source: allocd/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: allocd
  namespace: allocd
  labels:
    app.kubernetes.io/name: allocd
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: allocd
  # No surge: two daemons cannot share a node's disks.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: allocd
      annotations:
        checksum/config: 2cca24bb132477cec2c06192ea8adbeefdbda725b659efea0132533bdb431a75
        kubectl.kubernetes.io/default-container: allocd
    spec:
      nodeSelector:
        kubernetes.io/os: linux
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
          image: "example.com/allocd:v1"
          imagePullPolicy: IfNotPresent
          env:
            - name: ALLOCD_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: ALLOCD_ADDR, value: "unix:///run/allocd/allocd.sock"}
          volumeMounts:
            - {name: disks-0, mountPath: "/mnt/disks", mountPropagation: HostToContainer}
            - {name: socket, mountPath: "/run/allocd"}
            - {name: credentials, mountPath: /etc/allocd/credentials, readOnly: true}
            - {name: data, mountPath: "/var/lib/allocd"}
            - {name: config, mountPath: /etc/allocd/config, readOnly: true}
          ports:
            - {name: api, containerPort: 7420}
          livenessProbe:
            failureThreshold: 6
            httpGet:
              path: /healthz
              port: api
              scheme: HTTP
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            failureThreshold: 3
            httpGet:
              path: /healthz
              port: api
              scheme: HTTP
            periodSeconds: 10
            timeoutSeconds: 5
          startupProbe:
            failureThreshold: 150
            httpGet:
              path: /healthz
              port: api
              scheme: HTTP
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            # To hand a directory to a task's user, to keep it set-group-ID for the task group, and to remove what they wrote.
            capabilities:
              drop: [ALL]
              add: [CHOWN, DAC_OVERRIDE, FOWNER, FSETID]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
        - name: csi
          args: [csi, "--kubelet-dir=/var/lib/kubelet", --node-name=$(ALLOCD_NODE_NAME)]
          image: "example.com/allocd:v1"
          imagePullPolicy: IfNotPresent
          env:
            - name: ALLOCD_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: ALLOCD_ADDR, value: "unix:///run/allocd/allocd.sock"}
          volumeMounts:
            - {name: disks-0, mountPath: "/mnt/disks", mountPropagation: HostToContainer}
            - {name: socket, mountPath: "/run/allocd"}
            - {name: credentials, mountPath: /etc/allocd/credentials, readOnly: true}
            - {name: pods, mountPath: "/var/lib/kubelet/pods", mountPropagation: Bidirectional}
            - {name: plugins, mountPath: "/var/lib/kubelet/plugins_registry"}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            # Only a privileged container's mounts may reach the host.
            privileged: true
            readOnlyRootFilesystem: true
      volumes:
        - name: disks-0
          hostPath: {path: "/mnt/disks", type: DirectoryOrCreate}
        - name: data
          hostPath: {path: "/var/lib/allocd", type: DirectoryOrCreate}
        - name: socket
          hostPath: {path: "/run/allocd", type: DirectoryOrCreate}
        - name: config
          configMap: {name: allocd}
        - name: credentials
          projected:
            defaultMode: 256 # 0400
            sources:
              - secret: {name: "allocd-read", items: [{key: "token", path: read-token-file}]}
        - name: pods
          hostPath: {path: "/var/lib/kubelet/pods", type: Directory}
        - name: plugins
          hostPath: {path: "/var/lib/kubelet/plugins_registry", type: Directory}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}

---
# Source: allocd/templates/csidriver.yaml
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: allocd
  labels:
    app.kubernetes.io/name: allocd
spec:
  volumeLifecycleModes: [Ephemeral]
  attachRequired: false
  podInfoOnMount: true
  fsGroupPolicy: File
