# shellcheck shell=bash
# What runs inside the hub: the bridge and the control plane.

# Runs as pid 1 of the hub. It stays in the caller's cgroups, so whatever ends the caller's
# processes ends the whole cluster too.
hub_main() {
    local count=$1 pid i
    read -r pid _ </proc/self/stat # /proc is still the parent's, so this is our pid out there
    echo "$pid $(start_time "$pid")" >"$STATE/hub.pid"
    mount -n -t tmpfs -o mode=755 tmpfs /run
    mkdir -m 1777 /run/tmp
    mount -t proc proc /proc

    # From here on the host's root file system is read-only, apart from the state directory.
    # This holds for the daemons only: runc mounts a hostPath volume writable unless it is readOnly.
    mount --bind "$STATE" "$STATE"
    mount -o remount,bind,ro /

    ip link set lo up
    ip link add br0 type bridge
    ip addr add "$HUB_IP/24" dev br0
    ip link set br0 up

    daemon etcd etcd --data-dir /run/etcd --logger zap \
        --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
    daemon apiserver supervise_apiserver --etcd-servers http://127.0.0.1:2379 \
        --bind-address "$HUB_IP" --advertise-address "$HUB_IP" --service-cluster-ip-range "$SERVICE_CIDR" \
        --tls-cert-file "$PKI/apiserver.crt" --tls-private-key-file "$PKI/apiserver.key" \
        --client-ca-file "$PKI/ca.crt" --authorization-mode Node,RBAC --allow-privileged \
        --enable-admission-plugins NodeRestriction,PodSecurity,OwnerReferencesPermissionEnforcement \
        --feature-gates MutatingAdmissionPolicy=true --runtime-config admissionregistration.k8s.io/v1beta1=true \
        --service-account-issuer https://kubernetes.default.svc \
        --service-account-key-file "$PKI/service-account.key" \
        --service-account-signing-key-file "$PKI/service-account.key" \
        --kubelet-client-certificate "$PKI/admin.crt" --kubelet-client-key "$PKI/admin.key" \
        --kubelet-certificate-authority "$PKI/ca.crt" --kubelet-preferred-address-types InternalIP

    for i in $(seq "$count"); do
        daemon "node$i" unshare --fork --pid --mount --net --uts --ipc bash "$SELF" _node "$i" "$count"
        wait_for 10 "node$i's namespaces" test -s "$STATE/node$i/pid"
        ip link add "node$i" type veth peer name eth0 netns "$(<"$STATE/node$i/pid")"
        ip link set "node$i" master br0 up
        ip route add "$(node_pod_cidr "$i")" via "$(node_ip "$i")"
    done

    wait_for 120 "the API server" api_ready
    touch "$STATE/api-ready"
    daemon controller-manager kube-controller-manager --kubeconfig "$PKI/controller-manager.kubeconfig" \
        --secure-port 0 --leader-elect=false --use-service-account-credentials \
        --root-ca-file "$PKI/ca.crt" --service-account-private-key-file "$PKI/service-account.key" \
        --flex-volume-plugin-dir /run/flex-volumes
    daemon scheduler kube-scheduler --kubeconfig "$PKI/scheduler.kubeconfig" \
        --secure-port 0 --leader-elect=false
    exec "$STATE/pause/pause"
}

api_ready() { kubectl --kubeconfig "$PKI/admin.kubeconfig" get --raw /readyz; }

# Starts the API server again when it has been killed, unless the file api-held says not to.
supervise_apiserver() {
    while true; do
        kube-apiserver "$@" &
        echo "$!" >"$STATE/apiserver.pid"
        wait "$!" || true
        while sleep 0.2 && [[ -e $STATE/api-held ]]; do :; done
    done
}
