# shellcheck shell=bash
# What runs inside a node: containerd, the kubelet and kube-proxy.

# Runs as pid 1 of node $1 (of $2).
node_main() {
    local i=$1 count=$2 dir=$STATE/node$1 pid root
    if [[ ${3-} != in-cgroup ]]; then
        # A cgroup namespace is rooted where its creator is, so join first and unshare second.
        while read -r root _; do echo 0 >"$root/$CGROUP/node$i/cgroup.procs"; done < <(hierarchies)
        hierarchies >"$dir/hierarchies"
        exec unshare --cgroup bash "$SELF" _node "$i" "$count" in-cgroup
    fi
    read -r pid _ </proc/self/stat
    echo "$pid" >"$dir/pid"
    hostname "node$i"

    node_mounts "$dir"
    node_network "$i" "$count"
    node_config "$i" "$dir"

    # As on real nodes, cgroup v2 comes with the systemd driver.
    if has_cgroup_v2; then exec_systemd "$LOGS/node$i-service.log" bash "$SELF" _daemons "$i"; else daemons_main "$i"; fi
}

# Starts the daemons of node $1, and never returns.
daemons_main() {
    local i=$1 dir=$STATE/node$1
    daemon "node$i-containerd" containerd --config "$dir/containerd.toml"
    wait_for 60 containerd test -S /run/containerd/containerd.sock
    ctr -n k8s.io images import "$STATE/pause/image.tar"
    wait_for 120 "the API server" test -e "$STATE/api-ready"
    daemon "node$i-kubelet" kubelet --config "$dir/kubelet.yaml" \
        --kubeconfig "$PKI/node$i.kubeconfig" --node-ip "$(node_ip "$i")"
    # The zeros stop kube-proxy from changing conntrack settings, some of which are machine-wide.
    daemon "node$i-proxy" kube-proxy --kubeconfig "$PKI/proxy.kubeconfig" --proxy-mode nftables \
        --cluster-cidr "$POD_CIDR" --oom-score-adj 0 --conntrack-max-per-core 0 \
        --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
    exec "$STATE/pause/pause"
}

has_apparmor() { grep -qsx Y /sys/module/apparmor/parameters/enabled && command -v apparmor_parser >/dev/null; }

node_mounts() {
    local dir=$1 root type options setting file
    mount -t proc proc /proc
    mount -t tmpfs -o mode=755 tmpfs /run
    mkdir -m 1777 /run/tmp
    mkdir -p "$dir/lib" "$dir/log" /run/sysctl
    mount --bind "$dir/lib" /var/lib
    mount --bind "$dir/log" /var/log

    # A /sys that shows this node's interfaces, and only this node's part of each cgroup tree.
    umount -l /sys
    mount -t sysfs -o ro sysfs /sys
    ! has_apparmor || mount -t securityfs securityfs /sys/kernel/security
    mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
    while read -r root type options; do
        mkdir -p "$root"
        mount -t "$type" -o "$options" "$type" "$root"
    done <"$dir/hierarchies"

    # Only net.* is ours to change. The kubelet insists on six machine-wide values: show it those.
    mount --bind /proc/sys /proc/sys
    mount --bind /proc/sys/net /proc/sys/net
    mount -o remount,bind,ro /proc/sys
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        file=$(mktemp -p /run/sysctl)
        echo "${setting#*=}" >"$file"
        mount --bind "$file" "/proc/sys/${setting%=*}"
    done
    mount --bind /dev/null /dev/kmsg

    # Volume propagation needs shared mounts. unshare made them private first, so the new peer
    # groups do not reach the hub or the host.
    mount --make-rshared /
}

node_network() {
    local i=$1 count=$2 other
    wait_for 10 eth0 ip link show eth0
    ip link set lo up
    ip addr add "$(node_ip "$i")/24" dev eth0
    ip link set eth0 up
    echo 1 >/proc/sys/net/ipv4/ip_forward
    ip route add "$SERVICE_CIDR" via "$HUB_IP" # lets the node itself reach Services; no default route
    for other in $(seq "$count"); do
        ((other == i)) || ip route add "$(node_pod_cidr "$other")" via "$(node_ip "$other")"
    done
}

node_config() {
    local i=$1 dir=$2 driver=cgroupfs systemd_cgroup=false disable_apparmor=true
    ! has_cgroup_v2 || driver=systemd systemd_cgroup=true
    ! has_apparmor || disable_apparmor=false
    mkdir -p "$dir/cni"
    cat >"$dir/cni/10-pods.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "subnet": "$(node_pod_cidr "$i")", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
    # Every container gets PyTorch, so that the test image need not hold it and pods need no volume.
    ctr oci spec | "$DEV/pytorch/bin/python" -c '
import json, sys
spec = json.load(sys.stdin)
spec["mounts"].append({"destination": "/opt/pytorch", "type": "bind", "source": sys.argv[1], "options": ["rbind", "ro"]})
spec["process"].pop("rlimits", None)
json.dump(spec, sys.stdout)' "$DEV/pytorch" >"$dir/base-spec.json"
    cat >"$dir/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$PAUSE_IMAGE"
  restrict_oom_score_adj = true # lowering the score needs CAP_SYS_RESOURCE, which we may lack
  disable_apparmor = $disable_apparmor
  containerd.snapshotter = "overlayfs"
  cni.bin_dir = "$DEV/node/lib/cni"
  cni.conf_dir = "$dir/cni"
  containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
  containerd.runtimes.runc.base_runtime_spec = "$dir/base-spec.json"
  containerd.runtimes.runc.options.SystemdCgroup = $systemd_cgroup
END
    cat >"$dir/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
tlsCertFile: "$PKI/node$i.crt"
tlsPrivateKeyFile: "$PKI/node$i.key"
authentication: {x509: {clientCAFile: "$PKI/ca.crt"}}
cgroupDriver: $driver
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true # fail rather than write a sysctl
oomScoreAdj: 0
makeIPTablesUtilChains: false
volumePluginDir: /var/lib/kubelet/volume-plugins
resolvConf: ""
imageGCHighThresholdPercent: 100 # a collected image could never be pulled again
evictionHard: {memory.available: "0%", nodefs.available: "0%", imagefs.available: "0%"}
END
}
