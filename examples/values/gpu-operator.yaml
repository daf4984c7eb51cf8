# Any cluster with NVIDIA's GPU Operator.
gpu:
  runtimeClassName: nvidia
agent:
  # A pod cannot start on a node that lacks its runtime.
  nodeSelector:
    nvidia.com/gpu.present: "true"
