#!/bin/bash
# Starts two real nodes with the chart installed and the example job running. Run it again to
# load a new build.
#
#   cluster-up.sh [--bare]    --bare leaves out the chart and the job
#
# With STORAGE=s3, it also starts MinIO in the cluster, and traces go there.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

LAB=$ROOT/scripts/cluster/lab.sh
LOGS=$DEV/cluster/log

[[ ${STORAGE:-node} =~ ^(node|s3)$ ]] || die "STORAGE must be node or s3"
[[ -z $(cluster_lacks) ]] || die "needs $(cluster_lacks); make demo does not"
"$ROOT/scripts/install.sh" control-plane pytorch node s3
build
"$ROOT/scripts/images.sh"
"$LAB" up 2
"$LAB" load "$DEV"/images/{gputrace,pytorch}.tar >/dev/null
[[ ${STORAGE-} != s3 ]] || "$LAB" load "$DEV/images/minio.tar" >/dev/null

mkdir -p "$DEV/bin"
for tool in kubectl helm; do
    cat >"$DEV/bin/$tool" <<END
#!/bin/bash
export PATH=${BUILD@Q}:\$PATH KUBECONFIG=${DEV@Q}/cluster/kubeconfig KUBECACHEDIR=${DEV@Q}/cluster/kube-cache
[[ -s \$KUBECONFIG ]] || { echo "the cluster is not up; run make cluster-up" >&2 && exit 1; }
NO_PROXY='*' no_proxy='*' HTTPS_PROXY='' https_proxy='' exec ${DEV@Q}/control-plane/bin/$tool "\$@"
END
    chmod 755 "$DEV/bin/$tool"
done
[[ ${1-} != --bare ]] || exit 0
PATH=$DEV/bin:$PATH

kubectl apply --filename "$ROOT/examples/gitops/namespace.yaml"
values=()
if [[ ${STORAGE-} == s3 ]]; then
    wait_for 60 "the S3 server's pod" kubectl apply --filename "$ROOT/scripts/cluster/s3.yaml"
    kubectl wait pod/s3 --namespace s3 --for=condition=Ready --timeout=2m
    endpoint=http://$(kubectl get pod/s3 --namespace s3 --output 'jsonpath={.status.podIP}'):9000
    values=(--set-string "storage.url=s3://traces,storage.secret=s3,storage.env.AWS_ENDPOINT=$endpoint,storage.env.AWS_ALLOW_HTTP=true")
fi
helm upgrade --install gputrace "$ROOT/charts/gputrace" --namespace gputrace --wait --timeout 3m --reset-values "${values[@]}" \
    --set-string "agent.podAnnotations.build=$(build_id),operator.podAnnotations.build=$(build_id)" >/dev/null
kubectl kustomize "$ROOT/examples/job" | sed 's|image: pytorch/.*|image: localhost/pytorch:test|' | kubectl apply --filename -

is_training() { kubectl logs job/example-train --tail=20 | grep '^step'; }
wait_for 180 "the example job's first step" is_training
kubectl get gpunodes
cat <<END

The cluster is up, with job/example-train running. Try:
  .dev/bin/kubectl gputrace run job/example-train --output-dir traces
  .dev/bin/kubectl gputrace ui
or:
  .dev/bin/kubectl apply -f examples/request.yaml
  .dev/bin/kubectl wait gtr/slow-step --for=condition=Finished
  .dev/bin/kubectl get gtr -o wide
Each node's /var/lib is .dev/cluster/NODE/lib. Stop it with make cluster-down.
END
