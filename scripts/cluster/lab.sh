#!/bin/bash
# A real multi-node Kubernetes cluster on one Linux machine: no Docker, no registry, no network.
#
#   lab.sh up [N]                 start the control plane and N nodes (default 2)
#   lab.sh down                   stop everything and delete the state
#   lab.sh is-up                  succeed if it runs
#   lab.sh load IMAGE.tar...      import docker-archive or oci-archive images on every node
#   lab.sh run CMD...             run CMD as cluster admin, where the API server and pods are reachable
#   lab.sh node I CMD...          run CMD on node I
#   lab.sh apiserver stop|start   kill the API server, or let it start again
#   lab.sh link I cut|mend        take node I off the network, or put it back
#
# GPUTRACE_LAB names another folder of .dev than `cluster`, and so a second cluster that runs beside the first.
# Its keys, logs and node disks are in .dev/cluster, with a kubeconfig. Needs root.
#
# The "hub" is a net+pid+mount namespace that holds the bridge and the control plane. Nodes are
# namespaces nested in it. No namespace has a name or a link to the host, so ending the hub's
# pid 1 removes every process, mount and interface; only cgroups need removing by hand.
set -euo pipefail

SELF=$(realpath "$0")
# shellcheck source=scripts/lib.sh
source "$(dirname "$SELF")/../lib.sh"
# shellcheck source=scripts/cluster/cgroups.sh
source "$ROOT/scripts/cluster/cgroups.sh"
# shellcheck source=scripts/cluster/hub.sh
source "$ROOT/scripts/cluster/hub.sh"
# shellcheck source=scripts/cluster/image.sh
source "$ROOT/scripts/cluster/image.sh"
# shellcheck source=scripts/cluster/node.sh
source "$ROOT/scripts/cluster/node.sh"
# shellcheck source=scripts/cluster/pki.sh
source "$ROOT/scripts/cluster/pki.sh"
# shellcheck source=scripts/cluster/systemd.sh
source "$ROOT/scripts/cluster/systemd.sh"

TOOLS=$DEV/control-plane/bin:$DEV/node/bin
STATE=$DEV/${GPUTRACE_LAB:-cluster}
LOGS=$STATE/log
PKI=$STATE/pki
SYSTEM_PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
CGROUP=gputrace-lab-$(printf %s "$STATE" | sha256sum | cut -c1-8)

# These addresses exist only inside the hub and the nodes.
HUB_IP=10.77.0.1
SERVICE_CIDR=10.78.0.0/16 SERVICE_API_IP=10.78.0.1
POD_CIDR=10.79.0.0/16
node_ip() { echo "10.77.0.$((10 + $1))"; }
node_pod_cidr() { echo "10.79.$1.0/24"; }

PAUSE_IMAGE=localhost/pause:local
NODES_MEMORY_LIMIT=${CLUSTER_MEMORY_LIMIT:-14G}

# daemon LOG_NAME CMD...
daemon() { "${@:2}" </dev/null &>"$STATE/log/$1.log" & }

start_time() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" { print $20 }'; }

# Prints the hub's pid. The start time guards against a recycled pid.
hub_pid() {
    local pid started
    [[ -s $STATE/hub.pid ]] && read -r pid started <"$STATE/hub.pid" &&
        [[ $(start_time "$pid") == "$started" ]] && echo "$pid"
}
hub_gone() { ! hub_pid; }

in_hub() {
    local pid
    pid=$(hub_pid) || die "the cluster is not up; run make cluster-up"
    KUBECONFIG=$PKI/admin.kubeconfig KUBECACHEDIR=$STATE/kube-cache PATH=$TOOLS:$PATH \
        NO_PROXY='*' no_proxy='*' nsenter -t "$pid" -n -- "$@"
}

in_node() {
    local pid
    pid=$(hub_pid) || die "the cluster is not up; run make cluster-up"
    [[ -s $STATE/node$1/pid ]] || die "no node $1"
    PATH=$TOOLS:$SYSTEM_PATH TMPDIR=/run/tmp nsenter -t "$pid" -p -m -- \
        nsenter -t "$(<"$STATE/node$1/pid")" -p -m -n -u -i -C -- "${@:2}"
}

nodes_ready() {
    [[ $(in_hub kubectl get nodes --no-headers | awk '$2 == "Ready"' | wc -l) == "$1" ]]
}
schedulable() {
    [[ -z $(in_hub kubectl get nodes -o 'jsonpath={.items[*].spec.taints}') ]] &&
        in_hub kubectl get serviceaccount/default configmap/kube-root-ca.crt
}

cmd_up() {
    local count=${1:-2} tool
    [[ $count =~ ^[1-9]$ ]] || die "N must be 1 to 9"
    [[ -z $(cluster_lacks) ]] || die "needs $(cluster_lacks)"
    [[ ! $DEV/ =~ ^/(run|var/lib|var/log)/ ]] || die "nodes mount over /run, /var/lib and /var/log; clone elsewhere"
    for tool in etcd kube-apiserver kubelet kube-proxy kubectl runc containerd ctr nft ip openssl cc; do
        PATH=$TOOLS:$SYSTEM_PATH command -v "$tool" >/dev/null || die "$tool not found"
    done

    if hub_pid >/dev/null; then
        [[ $(<"$STATE/nodes") == "$count" ]] || die "already up with $(<"$STATE/nodes") nodes"
    else
        cmd_down
        mkdir -p "$STATE/log" $(seq -f "$STATE/node%g" "$count")
        mkdir -m 700 "$PKI"
        touch "$STATE/.cluster-state"
        echo "$count" >"$STATE/nodes"
        make_pki "$count"
        make_pause
        make_cgroups "$count"
        # An empty environment keeps the caller's proxy settings and secrets out of the cluster.
        # With GOGC, its daemons spend memory, which is plentiful, to save CPU time.
        env -i GOGC=400 PATH="$TOOLS:$SYSTEM_PATH" HOME=/run/tmp TMPDIR=/run/tmp GPUTRACE_LAB="${GPUTRACE_LAB-}" \
            GPUTRACE_TEST_PATIENCE="${GPUTRACE_TEST_PATIENCE:-1}" \
            setsid -f unshare --fork --kill-child --pid --mount --net --uts --ipc \
            bash "$SELF" _hub "$count" </dev/null &>"$STATE/log/hub.log"
    fi
    wait_for 10 "the hub" hub_pid
    wait_for 120 "the API server" test -e "$STATE/api-ready"
    wait_for 120 "$count Ready nodes" nodes_ready "$count"
    echo "$count nodes Ready after ${SECONDS}s"
    wait_for 60 "the controllers" schedulable
    echo "accepting pods after ${SECONDS}s"
    [[ -s $STATE/kubeconfig ]] || open_to_loopback
}

# Writes a kubeconfig that works on the machine itself, so that its browser can reach the dashboard.
open_to_loopback() {
    setsid -f "$DEV/pytorch/bin/python" "$ROOT/scripts/cluster/relay.py" "$(hub_pid)" "$HUB_IP:6443" \
        </dev/null >"$STATE/relay.port" 2>"$LOGS/relay.log"
    wait_for 10 "the relay" test -s "$STATE/relay.port"
    (umask 077 && in_hub kubectl config view --flatten |
        sed "s|^\( *\)server: .*|\1server: https://127.0.0.1:$(<"$STATE/relay.port")\n\1tls-server-name: $HUB_IP|" >"$STATE/kubeconfig")
}

cmd_down() {
    local pid
    if pid=$(hub_pid); then
        kill -KILL "$pid"
        wait_for 60 "the hub to exit" hub_gone
    fi
    wait_for 30 "the cgroups to empty" remove_cgroups
    if [[ -e $STATE/.cluster-state ]]; then
        rm -rf --one-file-system "$STATE"
    elif [[ -n $(ls -A "$STATE" 2>/dev/null) ]]; then
        die "$STATE holds files that this script did not make"
    fi
}

cmd_load() {
    local image i
    (($#)) || die "usage: load IMAGE.tar..."
    hub_pid >/dev/null || die "the cluster is not up"
    for image; do
        for i in $(seq "$(<"$STATE/nodes")"); do
            in_node "$i" ctr -n k8s.io images import - <"$image"
        done
    done
}

cmd_apiserver() {
    if [[ $1 == stop ]]; then
        touch "$STATE/api-held"
        nsenter -t "$(hub_pid)" -p -- bash -c "kill -KILL $(<"$STATE/apiserver.pid")"
    else
        rm -f "$STATE/api-held"
        wait_for 120 "the API server" in_hub kubectl get --raw /readyz
    fi
}

cmd_link() {
    if [[ $2 == cut ]]; then in_hub ip link set "node$1" down; else in_hub ip link set "node$1" up; fi
}

command=${1-}
shift || true
case $command in
    up | down | load | apiserver | link) "cmd_$command" "$@" ;;
    is-up) hub_pid >/dev/null ;;
    run) in_hub "$@" ;;
    node) in_node "$@" ;;
    _hub | _node)
        (($$ == 1)) || die "$command is internal"
        "${command#_}_main" "$@"
        ;;
    _daemons)
        ((PPID == 1)) || die "$command is internal"
        daemons_main "$@"
        ;;
    *)
        sed -n '2,/^# Its keys/s/^# \?//p' "$SELF" >&2
        exit 2
        ;;
esac
