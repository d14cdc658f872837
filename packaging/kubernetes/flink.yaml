# A job for the Flink Kubernetes Operator, with its state spread over each node's disks. See docs/kubernetes.md.
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata:
  name: spread-example
spec:
  image: flink:1.20.1-java11
  flinkVersion: v1_20
  serviceAccount: flink
  flinkConfiguration:
    state.backend.type: allocd.flink.AllocdStateBackendFactory
    state.backend.allocd.placement: spread
    # Without a lease, a task would put its state in the container.
    state.backend.allocd.required: "true"
    taskmanager.numberOfTaskSlots: "2"
  job:
    jarURI: local:///opt/flink/examples/streaming/StateMachineExample.jar
    parallelism: 2
    upgradeMode: stateless

  jobManager:
    resource: {cpu: 1, memory: 1024m}
    podTemplate:
      spec:
        securityContext: &user
          # The image's user. Its group must be the daemon's task-group.
          runAsUser: 9999
          runAsGroup: 9999
        initContainers: &copyJar
          - name: allocd-jar
            image: example.com/allocd:v1 # the chart's image
            args: [flink-jar, /jar]
            volumeMounts:
              - {name: allocd-jar, mountPath: /jar}
        containers:
          - name: flink-main-container
            volumeMounts:
              # One file, so that the rest of lib/ stays.
              - &jarInLib {name: allocd-jar, mountPath: /opt/flink/lib/allocd-flink.jar, subPath: allocd-flink.jar, readOnly: true}
        volumes:
          - {name: allocd-jar, emptyDir: {}}

  taskManager:
    resource: {cpu: 1, memory: 2048m}
    podTemplate:
      spec:
        securityContext: *user
        initContainers: *copyJar
        containers:
          - name: flink-main-container
            env:
              # The Service leads to the daemon on the pod's own node.
              - {name: ALLOCD_ADDR, value: "allocd.allocd.svc:7420"}
              - {name: ALLOCD_TOKEN_FILE, value: /etc/allocd/token}
            volumeMounts:
              - *jarInLib
              - {name: allocd-task, mountPath: /etc/allocd, readOnly: true}
              # The chart's diskRoots, under the host's paths. Propagation shows disks that come and go.
              - {name: disks, mountPath: /mnt/disks, mountPropagation: HostToContainer}
        volumes:
          - {name: allocd-jar, emptyDir: {}}
          - name: allocd-task
            secret: {secretName: allocd-task}
          - name: disks
            hostPath: {path: /mnt/disks, type: Directory}
