# OpenShift with NVIDIA's GPU Operator.
openShift: true
gpu:
  runtimeClassName: nvidia
agent:
  # A pod cannot start on a node that lacks its runtime.
  nodeSelector:
    nvidia.com/gpu.present: "true"
