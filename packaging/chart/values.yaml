# See docs/kubernetes.md.

# Required: your build of docker/Dockerfile, such as registry.example.com/allocd:v2.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The daemon's "dirs". A pattern gives a directory on every mount that it matches, on each node.
disks:
  - pattern: /mnt/disks/*/allocd
#  - /mnt/disks/d1/allocd
#  - {pattern: "/mnt/disks/nvme*/allocd", labels: [nvme], iops: 100000}

# The host's folders that hold those disks. Name the parents of the mount points, so that a dead
# disk cannot keep the pod from starting, and one that is mounted later shows.
diskRoots: [/mnt/disks]

# The host's folders for the daemon's records, which must outlast its pod, and for its socket.
dataDir: /var/lib/allocd
socketDir: /run/allocd

# Any other keys of the daemon's configuration file, such as policy, grace or task-group.
settings: {}

# Secrets in the release's namespace. A token whose secret is "" is not used.
tokens:
  # For Prometheus and the status page. Required.
  read: {secret: allocd-read, key: token}
  # Lets tasks lease over the network, as Flink on Java 11 must. Every caller then needs a token.
  task: {secret: "", key: token}
  # Without it, root on the node's socket is the operator.
  operator: {secret: "", key: token}

tls:
  # A Secret with tls.crt and tls.key for the name allocd.NAMESPACE.svc.
  secret: ""
  # Its key with the authority that Prometheus is to trust: tls.crt if that is self-signed.
  caKey: ca.crt

zookeeper:
  # HOST:PORT,…[/CHROOT]. Without it, each node counts for itself.
  connect: ""
  # USER:PASSWORD
  digest: {secret: "", key: digest}
  # A Secret with ca.crt, and for a client certificate also tls.crt and tls.key.
  tls: {secret: "", clientCertificate: false}

csi:
  # The driver for inline volumes. It is the only privileged container.
  enabled: true
  kubeletDir: /var/lib/kubelet
  resources:
    requests: {cpu: 10m, memory: 32Mi}

# The first two need the Prometheus Operator. Their labels must be those by which it selects.
podMonitor: {enabled: false, labels: {}, interval: 15s}
alerts: {enabled: false, labels: {}}
# A ConfigMap, for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# A limit on memory should allow the 400 MiB that slow callers can take.
resources:
  requests: {cpu: 50m, memory: 64Mi}

# All three ask /healthz. /readyz fails on a node with no usable disk, which would halt a rolling update there.
probes:
  startup: {periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 150}
  readiness: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 3}
  liveness: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}

nodeSelector: {kubernetes.io/os: linux}
affinity: {}
tolerations: []
priorityClassName: ""
podLabels: {}
podAnnotations: {}
maxUnavailable: 1
