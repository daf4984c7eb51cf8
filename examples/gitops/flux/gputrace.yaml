# Apply ../namespace.yaml with this.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: gputrace, namespace: gputrace}
spec:
  # Your clone of this repository.
  url: https://git.example.com/gputrace.git
  ref: {branch: main}
  interval: 1h
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: gputrace, namespace: gputrace}
spec:
  interval: 1h
  chart:
    spec:
      chart: charts/gputrace
      # By default, Flux would take a new commit only if it changed the chart's version.
      reconcileStrategy: Revision
      sourceRef: {kind: GitRepository, name: gputrace}
  values:
    image: {repository: registry.example.com/gputrace}
