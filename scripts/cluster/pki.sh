# shellcheck shell=bash
# The test cluster's keys and kubeconfigs.

new_key() { openssl ecparam -name prime256v1 -genkey -noout -out "$PKI/$1.key"; }

# identity NAME SUBJECT [SAN]: a client and server certificate, and a kubeconfig that uses it.
identity() {
    new_key "$1"
    openssl pkey -in "$PKI/$1.key" -pubout -out "$PKI/$1.pub"
    printf '%s\n' extendedKeyUsage=clientAuth,serverAuth ${3:+"subjectAltName=$3"} >"$PKI/$1.extensions"
    openssl x509 -new -days 30 -CA "$PKI/ca.crt" -CAkey "$PKI/ca.key" -force_pubkey "$PKI/$1.pub" \
        -subj "$2" -extfile "$PKI/$1.extensions" -out "$PKI/$1.crt"
    cat >"$PKI/$1.kubeconfig" <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters: [{name: lab, cluster: {server: "https://$HUB_IP:6443", certificate-authority: "$PKI/ca.crt"}}]
users: [{name: lab, user: {client-certificate: "$PKI/$1.crt", client-key: "$PKI/$1.key"}}]
END
    chmod 600 "$PKI/$1.kubeconfig"
}

make_pki() {
    local i
    new_key ca
    new_key service-account
    openssl req -x509 -days 30 -key "$PKI/ca.key" -subj /CN=lab-ca -config /dev/null \
        -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign -out "$PKI/ca.crt"
    identity admin /O=system:masters/CN=admin
    identity apiserver /CN=apiserver "IP:$HUB_IP,IP:$SERVICE_API_IP,DNS:kubernetes.default.svc"
    identity controller-manager /CN=system:kube-controller-manager
    identity scheduler /CN=system:kube-scheduler
    identity proxy /CN=system:kube-proxy
    for i in $(seq "$1"); do
        identity "node$i" "/O=system:nodes/CN=system:node:node$i" "IP:$(node_ip "$i")"
    done
}
