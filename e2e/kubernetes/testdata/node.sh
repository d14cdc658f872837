#!/bin/bash
# Runs a one-node cluster, as the first process of new namespaces and inside control groups of its own.
# All that it writes is in memory and goes with them. $1 is the folder of the test's disks.
set -euo pipefail
address=192.0.2.1
# In the machine's own namespaces, what follows would wreck it.
[[ $$ == 1 ]]
mount --make-rprivate /

# A copy of another test's mount would keep that test's disk busy.
for point in $(findmnt -rn -o TARGET | grep -e "^${TMPDIR:-/tmp}/" -e /allocd-rig- | grep -vF "$1/" | tac); do umount -l "$point" || true; done
for folder in /run /var/lib /var/log /opt /mnt; do mount -t tmpfs -o mode=755 tmpfs $folder; done
mkdir -p /run/node/{home,log,cni,sysctl} /mnt/disks/d{1,2,3}
cd /run/node

# The kubelet writes kernel settings that belong to the whole machine. It gets copies that have what
# it wants already, and the rest read-only. Those under net/ are this namespace's own.
mount -t proc proc /proc
for folder in vm kernel fs; do mount --bind -o ro /proc/sys/$folder /proc/sys/$folder; done
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  copy=$(mktemp -p sysctl)
  echo "${setting#*=}" >"$copy"
  mount --bind "$copy" "/proc/sys/${setting%=*}"
done

# Mounted anew, each hierarchy starts at this process's group.
umount -R /sys
mount -t sysfs sysfs /sys
mount -o remount,bind,ro /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
for controllers in $(cut -d: -f2 /proc/self/cgroup); do
  folder=/sys/fs/cgroup/${controllers#name=}
  mkdir "$folder"
  mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "$folder"
done
mount --make-rshared /

hostname node1
echo "127.0.0.1 localhost
$address node1" >hosts
: >resolv.conf # so that nothing asks the machine's name server
for file in hosts resolv.conf; do [[ ! -e /etc/$file ]] || mount --bind $file /etc/$file; done
ip link set lo up
ip address add $address/32 dev lo
echo 1 >/proc/sys/net/ipv4/ip_forward

openssl genrsa -out accounts.key 2048
openssl req -x509 -key accounts.key -subj /CN=api -addext subjectAltName=IP:$address -out api.crt
echo admin,admin,admin,system:masters >tokens.csv
cat >kubeconfig <<END
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://$address:6443", certificate-authority: $PWD/api.crt}}]
users: [{name: test, user: {token: admin}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
END
chmod 600 kubeconfig
cat >cni/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "198.51.100.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat >containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "test.invalid/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "$TOOLS/cni/usr/lib/cni", conf_dir = "$PWD/cni"}
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
evictionHard: {memory.available: 1Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
oomScoreAdj: 0
protectKernelDefaults: true
resolvConf: ""
volumePluginDir: $PWD/volume-plugins
END

start() { "$@" >"log/$1" 2>&1 & }
start containerd --config containerd.toml
start etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $address --service-cluster-ip-range 203.0.113.0/24 \
  --tls-cert-file api.crt --tls-private-key-file accounts.key --token-auth-file tokens.csv --kubelet-preferred-address-types InternalIP \
  --service-account-issuer test --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
  --allow-privileged --disable-admission-plugins ServiceAccount,TaintNodesByCondition --enable-priority-and-fairness=false
until kubectl get --raw /readyz &>/dev/null; do sleep 1; done
start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 --controllers daemonset,endpointslice
start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
# The size of the connection table is the whole machine's, so it is left alone.
start kube-proxy --kubeconfig kubeconfig --conntrack-max-per-core 0 --oom-score-adj 0 --iptables-localhost-nodeports=false
start kubelet --kubeconfig kubeconfig --config kubelet.yaml --node-ip $address
touch started
# As the first process, it also collects the runtime's orphans.
wait
