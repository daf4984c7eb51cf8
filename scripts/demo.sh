#!/bin/bash
# Finds the hang in a real PyTorch job, and traces a script, through a real API server, with no Docker, no GPU and no root.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

LOGS=$DEV/demo
TRACES=${GPUTRACE_DEMO_TRACES:-$ROOT/traces}

say() { printf '\n== %s\n' "$*"; }

if [[ ${1-} != --inside ]]; then
    "$ROOT/scripts/install.sh" control-plane pytorch
    build
    say "Starting etcd and kube-apiserver on loopback"
    run=("$ROOT/scripts/control-plane.sh" "$LOGS" "$0" --inside)
    # As root, the agent could otherwise serve every container on this machine.
    if ((EUID == 0)) && unshare --net --pid --fork true 2>/dev/null; then isolated "${run[@]}"; else "${run[@]}"; fi
    exit
fi

say "Starting a job that will hang, a training script with KINETO_USE_DAEMON=1, the operator and an agent"
start hanging env TMPDIR="$LOGS" GLOO_SOCKET_IFNAME=lo "$DEV/pytorch/bin/python" "$ROOT/examples/hang/hang.py"
hanging=$!
start trainer env KINETO_USE_DAEMON=1 KINETO_CONFIG="$ROOT/examples/job/libkineto.conf" \
    "$DEV/pytorch/bin/python" "$ROOT/examples/job/train.py"
trainer=$!
kubectl apply --filename "$ROOT/crds" >/dev/null
kubectl wait --for=condition=Established --filename "$ROOT/crds" >/dev/null
# There is no kubelet to register this machine.
kubectl apply --filename - >/dev/null <<<'{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "demo"}}'
start operator "$BUILD/gputrace-operator" --namespace default --name demo --metrics-port 0
start agent "$BUILD/gputrace-agent" --namespace default --node demo --ip 127.0.0.1 --port 0 --metrics-port 0 \
    --data-dir "$LOGS/node" --min-free-mib 64
wait_for 30 "the agent" kubectl wait gpunode/demo '--for=jsonpath={.status.agent.address}' --timeout=1s
wait_for 120 "the job to hang" grep -q '^step 20' "$LOGS/hanging.log"

say "kubectl gputrace why node/demo --pids $hanging"
# With no Service before the operator, the plugin warns that it cannot fetch the stacks, and prints the status's verdict.
"$BUILD/kubectl-gputrace" why node/demo --pids "$hanging" --name hang 2>"$LOGS/why.log" || die "no verdict: $(<"$LOGS/why.log")"
kill "$hanging"
say "kubectl gputrace analyze, on the files that the agent has stored"
"$BUILD/kubectl-gputrace" analyze "$(kubectl get gtr/hang --output 'jsonpath={.status.tracePath}')"

wait_for 120 "the training script's first step" grep -q '^step' "$LOGS/trainer.log"

request="apiVersion: gputrace.dev/v1alpha1
kind: GpuTraceRequest
metadata: {name: demo}
spec:
  target: {node: demo, pids: [$trainer]}
  duration: 500ms"
say "Tracing the other script with this request"
echo "$request"
kubectl apply --filename - <<<"$request"
kubectl wait gtr/demo --for=condition=Finished --timeout=2m

say "Its status"
kubectl get gtr/demo --output yaml | sed -n '/^status:/,$p'
kubectl get gtr/demo
field() { kubectl get gtr/demo --output "jsonpath={.status.$1}"; }
[[ $(field phase) == Succeeded ]] || die "no trace: $(field message) The logs are in $LOGS"

mkdir -p "$TRACES"
trace=$TRACES/demo-$(date +%Y%m%d-%H%M%S).pt.trace.json.gz
cp "$(field tracePath)" "$trace"
say "The trace is ${trace#"$PWD"/}"
echo "Open it at https://ui.perfetto.dev with 'Open trace file'. It is read in your browser, and not uploaded."
