#!/usr/bin/env bash
# One node of a Kubernetes cluster; the first also runs its API server and DNS. node.py starts this as process 1 of
# fresh namespaces that have the link `lan`, so when it ends every pod, mount and firewall rule goes with it.
# STATE holds images/*.tar, and gets kubeconfig, log/ and NAME/ready.
set -euo pipefail
STATE=$1 NAME=$2 IP=$3 PODS=$4 FIRST_IP=$5
OWN=$STATE/$NAME
export KUBECONFIG=$STATE/kubeconfig KUBECACHEDIR=$STATE/cache
unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
[ $$ = 1 ] || { echo "This rearranges mounts and must have namespaces of its own: use node.py." >&2; exit 1; }

start() { "$@" >"$STATE/log/$NAME-$1.log" 2>&1 & }
await() { until "$@" &>/dev/null; do sleep 0.2; done; echo "done: $*"; }

isolate() {
  hostname "$NAME"
  mount --no-mtab -t tmpfs run /run
  for folder in lib log; do
    mkdir -p "$OWN/var/$folder"
    mount --bind "$OWN/var/$folder" /var/$folder
  done

  # Mounted afresh, each hierarchy shows this namespace's own cgroup as its root.
  umount -R /sys/fs/cgroup
  mount -t tmpfs sys /sys
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs cgroups /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    folder=${controllers#name=}
    folder=/sys/fs/cgroup/${folder:-unified}
    mkdir "$folder"
    if [ -z "$controllers" ]; then
      mount -t cgroup2 cgroup "$folder"
    else
      mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "$folder"
    fi
  done </proc/self/cgroup

  # These sysctls belong to the whole host. The kubelet insists on its values, so it is shown plain files.
  for folder in vm kernel; do mount --bind -o ro /proc/sys/$folder /proc/sys/$folder; done
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
  mount --make-rshared /
}

control_plane() {
  local token
  token=$(openssl rand -hex 16)
  openssl genrsa -out "$STATE/accounts.key" 2048
  echo "$token,admin,admin,system:masters" >"$STATE/tokens.csv"
  cat >"$KUBECONFIG" <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: admin}}]
users: [{name: admin, user: {token: "$token"}}]
clusters: [{name: lab, cluster: {server: "https://$IP:6443", certificate-authority: "$STATE/pki/apiserver.crt"}}]
END
  start etcd --data-dir "$STATE/etcd" --unsafe-no-fsync
  start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir="$STATE/pki" --advertise-address=$IP \
    --service-cluster-ip-range=10.96.0.0/16 --token-auth-file="$STATE/tokens.csv" --authorization-mode=RBAC \
    --service-account-issuer=https://kubernetes.default.svc --service-account-key-file="$STATE/accounts.key" \
    --service-account-signing-key-file="$STATE/accounts.key" --kubelet-preferred-address-types=InternalIP
  await kubectl get --raw /readyz
  start kube-controller-manager --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0 \
    --service-account-private-key-file="$STATE/accounts.key" --root-ca-file="$STATE/pki/apiserver.crt" \
    --flex-volume-plugin-dir=/var/lib/flex
  start kube-scheduler --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0
  cat >"$STATE/Corefile" <<END
.:53 {
  bind $IP
  errors
  kubernetes cluster.local {
    kubeconfig $KUBECONFIG lab
  }
}
END
  start coredns -conf "$STATE/Corefile"
}

node() {
  mkdir "$OWN/cni"
  cat >"$OWN/cni/10-pods.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
 "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "$PODS", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
  cat >"$OWN/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:lab"
restrict_oom_score_adj = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$OWN/cni"}
END
  cat >"$OWN/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
oomScoreAdj: 0
volumePluginDir: /var/lib/flex
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [$FIRST_IP]
clusterDomain: cluster.local
resolvConf: ""
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
END
  start containerd --config "$OWN/containerd.toml"
  await ctr version
  for image in "$STATE"/images/*.tar; do ctr --namespace k8s.io images import "$image"; done
  await kubectl get --raw /readyz
  start kubelet --config="$OWN/kubelet.yaml" --kubeconfig="$KUBECONFIG" --node-ip=$IP
  await kubectl wait --for=condition=Ready "node/$NAME" --timeout=1s
}

# The sysctls, routes and firewall rules made here belong to this network namespace. It has no way out.
services() {
  echo 1 >/proc/sys/net/ipv4/ip_forward
  ip route add 10.96.0.0/16 dev lan
  # The zeros keep kube-proxy from tuning connection tracking, whose limits belong to the whole host.
  cat >"$OWN/kube-proxy.yaml" <<END
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: iptables
clientConnection: {kubeconfig: "$KUBECONFIG"}
clusterCIDR: 10.244.0.0/16
oomScoreAdj: 0
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
END
  start kube-proxy --config="$OWN/kube-proxy.yaml"
  await kubectl --server=https://10.96.0.1 --tls-server-name=$FIRST_IP --request-timeout=1s get --raw /readyz
}

isolate
[ "$IP" != "$FIRST_IP" ] || control_plane
node
services
await kubectl get serviceaccount default
touch "$OWN/ready"
wait
