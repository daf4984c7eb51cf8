# Inspects each run in the namespace that stalls or slows, and puts the rank and the line into its status.
apiVersion: gputrace.dev/v1alpha1
kind: GpuTraceTrigger
metadata:
  name: watch
spec:
  when:
    stalledFor: 30s
    slowerBy: {percent: 20, for: 2m}
