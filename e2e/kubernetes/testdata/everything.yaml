# Every part of the chart that the defaults leave off, but for TLS to ZooKeeper.
image: example.com/allocd:v1
disks:
  - {path: /mnt/disks/d2/allocd, labels: [fast]}
  - pattern: /mnt/disks/*/allocd
settings: {task-group: 9999, lease-ttl: 6s, grace: 1s}
tokens:
  task: {secret: allocd-task}
  operator: {secret: allocd-operator}
tls: {secret: allocd-tls, caKey: tls.crt}
zookeeper:
  connect: 192.0.2.1:2181
  digest: {secret: allocd-zookeeper}
podMonitor: {enabled: true, interval: 2s}
alerts: {enabled: true}
dashboard: {enabled: true}
tolerations: [{key: dedicated, operator: Exists}]
resources:
  limits: {memory: 512Mi}
