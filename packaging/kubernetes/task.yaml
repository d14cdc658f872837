# What a task's pod needs in order to lease from its node's allocd. See docs/kubernetes.md.
apiVersion: v1
kind: Pod
metadata:
  name: stream-task
spec:
  containers:
    - name: task
      image: example.com/stream-task:v1 # your job, with the Go client, the Flink plug-in or "allocd run"
      env:
        - {name: ALLOCD_ADDR, value: "unix:///run/allocd/allocd.sock"}
      securityContext:
        # The socket tells the daemon who asks, and the lease is this user's. Root would be an operator.
        runAsUser: 9999
        runAsGroup: 9999
        capabilities:
          drop: [ALL]
        allowPrivilegeEscalation: false
      volumeMounts:
        # The same path as in the daemon's pod, so that a leased path means the same in both.
        - {name: disks, mountPath: /mnt/disks, mountPropagation: HostToContainer}
        # The folder and not the socket, which is made anew when the daemon restarts.
        - {name: socket, mountPath: /run/allocd, readOnly: true}
  volumes:
    - name: disks
      hostPath: {path: /mnt/disks, type: Directory}
    - name: socket
      hostPath: {path: /run/allocd, type: DirectoryOrCreate}
