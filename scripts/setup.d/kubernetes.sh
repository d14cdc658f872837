# One node with a real kubelet. Its runtime is that of the Compose test, and Flink runs there on Java 11.
debian iproute2 iptables openssl util-linux
conda kubernetes kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 kubernetes-helm etcd
conda java-11 openjdk=11
if [[ ! -e $TOOLS/cni/usr/lib/cni/ptp ]]; then
  apt_update
  unpack cni containernetworking-plugins
fi
