# Traces the first 8 ranks of each run once a day, and compares each trace with the run's one before.
# A regression shows in the TrainingRun's status, and as an Event.
apiVersion: gputrace.dev/v1alpha1
kind: GpuTraceTrigger
metadata:
  name: daily-baseline
spec:
  when: {every: 24h}
  request: {mode: Trace}
  processLimit: 8
  keep: 7
