# Add this to eks.yaml if pods have overlay addresses, as with Calico or Cilium, which the control plane cannot reach.
# The nodes' security group must let the control plane through to operator.port.
operator:
  hostNetwork: true
  port: 10271
  metricsPort: 10272
