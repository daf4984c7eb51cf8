# The folder examples/values has the values for EKS, GKE, AKS, OpenShift and the GPU Operator.

image:
  # Build it with the Dockerfile, and push it where your nodes can pull it.
  repository: localhost/gputrace
  # The default is the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

crds:
  # Off if you apply the folder crds/ yourself.
  enabled: true
  # Keep them, and with them every request, on uninstall.
  keep: true

rbac:
  # Let the built-in roles view, edit and admin read or make requests.
  aggregate: true
  # Who gets the next two rights, such as {kind: Group, name: ml-team}. Empty means every authenticated user.
  # On GKE that would be every Google account, so there a new install with no subjects grants them to nobody.
  subjects: []
  # Let them read GpuNodes, which never name a pod.
  publicNodes: true
  # Let them call the operator's Service, which answers only with a ticket. Downloads, ps, top and doctor need that.
  publicGateway: true

# Let the agent use the SCC `privileged`, and let OpenShift choose the operator's user.
# Helm turns this on by itself where it can see that the cluster is OpenShift.
openShift: false

# Changing these restarts only the operator, so polls are answered throughout.
policy:
  # Refuse every request, and withdraw those that run.
  paused: false
  # Let requests read a job's Python stacks from its memory: see docs/security.md.
  inspection: true
  # The namespaces that may trace. Empty means all.
  namespaces: []
  maxDuration: 10m
  maxIterations: 1000
  maxProcesses: 20480
  # Further traces of a namespace wait, oldest first. Inspections have as many places of their own.
  maxActivePerNamespace: 10

storage:
  # s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX. Empty keeps traces on their nodes.
  url: ""
  # A Secret in this namespace. Its keys become variables, such as AWS_ACCESS_KEY_ID, and files in
  # /etc/gputrace/storage.
  secret: ""
  # Further variables, such as AWS_REGION and AWS_ENDPOINT.
  env: {}
  # For workload identity, on both programs. Each program also has a value of its own, which wins.
  serviceAccountAnnotations: {}
  podLabels: {}
  # What deleting a request does to its traces: Keep them until they expire, or Delete them.
  onDelete: Keep
  # The oldest go first.
  retention:
    maxAge: 168h
    nodeMiB: 10240
    bucketMiB: 102400

# docs/gpus.md says which of these a cluster needs to give the agent NVML.
gpu:
  # The RuntimeClass of NVIDIA's container runtime.
  runtimeClassName: ""
  # Ask for NVML with no RuntimeClass, where NVIDIA's runtime is the default one, as on EKS and AKS.
  useDefaultRuntime: false
  # The node's folder with the driver, to mount into the agent.
  driverDir: ""
  # Run the agent privileged, which lets it open the GPUs' device files.
  privileged: false
  library: libnvidia-ml.so.1
  # Between samples. 0s leaves only the inventory.
  interval: 5s
  # Put gputrace.dev/accelerator-type on each Node.
  labelNodes: false
  # Also export dcgm-exporter's metric names.
  dcgmMetrics: false
  # Keep a GPU log for each run.
  log: true

runs:
  # How long a TrainingRun stays after it ended.
  keepFor: 168h
  # Read each worker's flight recorder once a second, for its step time. It needs policy.inspection.
  watchSteps: true

triggers:
  # Inspect any run in any namespace that has stalled for this long, such as 2m. Empty is off.
  inspectStallsAfter: ""
  # The most requests that triggers make in an hour. Schedules get only half of each.
  maxPerNamespacePerHour: 20
  maxPerHour: 200

# Alerts on stalled, slow and throttled runs, as a PrometheusRule.
alerts:
  enabled: false
  # Such as the one by which your Prometheus selects rules.
  labels: {}

podMonitor:
  enabled: false
  # Such as the one by which your Prometheus selects monitors.
  labels: {}

# The label gputrace.dev/enabled=true, on a pod or a namespace. It needs MutatingAdmissionPolicy,
# which Kubernetes serves by default from 1.36.
injection:
  enabled: true
  # Also set TEARDOWN_CUPTI=1. Jobs that use CUDA graphs then cannot be traced: read docs/safety.md first.
  teardownCupti: false

operator:
  # One leads, and the others stand by.
  replicas: 1
  # For downloads, from the API server. Private GKE clusters let 443 and 10250 through.
  port: 10250
  metricsPort: 8080
  # For an API server that cannot reach pods' addresses, as on EKS with an overlay network.
  # Both ports are then the node's, so choose two that are free there. The kubelet has 10250.
  hostNetwork: false
  # Further variables, by name.
  env: {}
  # A Secret that takes the place of storage.secret, so that each program can have its own rights in the bucket.
  storageSecret: ""
  # For the service account gputrace-operator.
  serviceAccountAnnotations: {}
  # Further owners of pods that the operator may read, such as {apiGroups: [example.com], resources: [trainers]}.
  extraWorkloads: []
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}

agent:
  # For the operator, on the pod's own address. Private GKE clusters let 443 and 10250 through.
  port: 10250
  metricsPort: 8080
  # Further variables, by name.
  env: {}
  # A Secret that takes the place of storage.secret, so that each program can have its own rights in the bucket.
  storageSecret: ""
  # For the service account gputrace-agent.
  serviceAccountAnnotations: {}
  # On each node.
  dataDir: /var/lib/gputrace
  # The largest trace, before compression.
  maxTraceMiB: 8192
  # The most CPU that sampling stacks takes on a node, in percent of one core. A busy node gives it less.
  maxSamplerCpuPercent: 100
  # Store no trace that would leave less than this free on the node's disk.
  minFreeMiB: 1024
  # libkineto's KEY=value lines that are the defaults of a request, such as ACTIVITIES_WARMUP_PERIOD_SECS=2.
  # Running agents take a change within about a minute.
  baseConfig: ""
  # How long an agent that is told to stop may go on uploading.
  terminationGracePeriodSeconds: 120
  # Before an uninstall: stop tracing, and delete dataDir with every trace on each node.
  purge: false
  resources:
    # No CPU limit: a throttled agent answers polls too late.
    requests: {cpu: 100m, memory: 32Mi}
    limits: {memory: 256Mi}
  nodeSelector:
    kubernetes.io/os: linux
  # Every taint, since each cloud and each team taints its GPU nodes in its own way.
  tolerations:
    - {operator: Exists}
  # Fargate's nodes and virtual nodes cannot run a DaemonSet.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
              - {key: type, operator: NotIn, values: [virtual-kubelet]}
  # With none, an agent stays Pending on a full node. With one above a job's, it may evict that job's pod to make room.
  priorityClassName: ""
  podAnnotations: {}
  # The runtimes' default profiles keep a container from other containers' /proc. null leaves a field out.
  appArmorProfile:
    type: Unconfined
  seLinuxOptions:
    type: spc_t

networkPolicy:
  enabled: false
  # Egress is limited only if one of the next two says how to reach the API server.
  # Its ports at any address, such as [443, 6443]. This works with Cilium, and when its addresses change.
  apiServerPorts: []
  # Or the subnets that hold it, and the address of the Service `kubernetes`.
  apiServerCIDRs: []
  # Who may read the metrics, as NetworkPolicy peers. With none, nobody.
  metricsFrom: []
  # Further egress rules of both programs, for the bucket, DNS and workload identity.
  storageEgress: []

logging:
  level: info
  json: false
