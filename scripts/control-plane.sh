#!/bin/bash
# Runs a command against a real etcd and kube-apiserver on loopback, as an ordinary user.
#
#   control-plane.sh DIR CMD...
#
# CMD gets KUBECONFIG, and kubectl and helm on its PATH. DIR is made anew, and keeps the logs.
# There is no controller manager, so nothing is garbage collected. As on OpenShift, owner references need rights.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

(($# >= 2)) || die "usage: control-plane.sh DIR CMD..."
need openssl OpenSSL
LOGS=$(realpath -m "$1")
[[ $LOGS == "$DEV"/?* ]] || die "DIR must be below $DEV"
rm -rf "$LOGS"
mkdir -p "$LOGS"
chmod 700 "$LOGS"

export PATH=$DEV/control-plane/bin:$PATH KUBECONFIG=$LOGS/kubeconfig KUBECACHEDIR=$LOGS/kube-cache
unset HTTP_PROXY HTTPS_PROXY http_proxy https_proxy

read -r api_port etcd_port peer_port < <(python3 -c '
import socket
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
print(*(s.getsockname()[1] for s in sockets))')
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >"$LOGS/tokens.csv"
openssl ecparam -name prime256v1 -genkey -noout -out "$LOGS/service-account.key"
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=clients \
    -keyout "$LOGS/clients.key" -out "$LOGS/clients.crt" 2>/dev/null
cat >"$KUBECONFIG" <<END
apiVersion: v1
kind: Config
current-context: local
contexts: [{name: local, context: {cluster: local, user: admin}}]
clusters: [{name: local, cluster: {server: "https://127.0.0.1:$api_port", certificate-authority: "$LOGS/apiserver.crt"}}]
users: [{name: admin, user: {token: "$token"}}]
END

peer=http://127.0.0.1:$peer_port etcd=http://127.0.0.1:$etcd_port
start etcd etcd --data-dir "$LOGS/etcd" --logger zap --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
    --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer"
start apiserver env GOGC=400 kube-apiserver --etcd-servers "$etcd" --cert-dir "$LOGS" --secure-port "$api_port" \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
    --service-cluster-ip-range 10.78.0.0/24 --token-auth-file "$LOGS/tokens.csv" --authorization-mode RBAC \
    --client-ca-file "$LOGS/clients.crt" --allow-privileged \
    --disable-admission-plugins ServiceAccount --enable-admission-plugins OwnerReferencesPermissionEnforcement \
    --feature-gates MutatingAdmissionPolicy=true --runtime-config admissionregistration.k8s.io/v1beta1=true \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$LOGS/service-account.key" \
    --service-account-signing-key-file "$LOGS/service-account.key"
wait_for 120 "the API server" kubectl get --raw /readyz
wait_for 30 "the default namespace" kubectl get namespace default
"${@:2}"
