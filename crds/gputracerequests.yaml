# Generated from api/ by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gputracerequests.gputrace.dev
spec:
  group: gputrace.dev
  names:
    categories:
    - gputrace
    kind: GpuTraceRequest
    plural: gputracerequests
    shortNames:
    - gtr
    singular: gputracerequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.target
      name: Target
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.storage.state
      name: Storage
      priority: 1
      type: string
    - jsonPath: .status.tracePath
      name: Path
      priority: 1
      type: string
    - jsonPath: .status.summary.verdict
      name: Verdict
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Asks for one trace or inspection of running PyTorch processes. The status gives
          the path of each verified file, or the reason why there is none.
        properties:
          spec:
            description: "What to trace, and for how long. Only `cancel` and `ttlSecondsAfterFinished` can be edited: for a new capture, apply a request with a new name."
            properties:
              cancel:
                description: >-
                  Set this to stop the request. It cannot be turned off again. A process that is
                  already recording cannot be stopped, so its trace is still listed when it ends.
                type: boolean
              duration:
                description: "How long to record, such as `500ms`, `1.5s` or `1m30s`: from 1ms to 10m. Without this and `iterations`, the trace holds about six whole steps of the run: at least 3s on a GPU and otherwise 500ms, at most 1m, and less if that does not fit. An inspection samples for this long: by default for 5s, and less in a job that has long been hung."
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: write a time from 1ms to 10m, such as 500ms, 1.5s or 1m30s
                  rule: >-
                    self.matches('^([0-9]{1,6}([.][0-9]{1,6})?(ms|s|m|h)){1,4}$') && duration(self)
                    >= duration('1ms') && duration(self) <= duration('600s')
              ignoreHeadroom:
                description: >-
                  Trace even when that may take the pod past its memory or ephemeral-storage
                  limit, which gets it killed or evicted, or may fill the volume that the trace is
                  written to.
                type: boolean
              iterations:
                description: "How many whole training steps to record, in place of `duration`: from 1 to 1000. It needs a process that calls `optimizer.step()`, once or several times in a step."
                format: int32
                maximum: 2147483647.0
                minimum: -2147483648.0
                type: integer
                x-kubernetes-validations:
                - message: write a number of optimizer steps from 1 to 1000
                  rule: self >= 1 && self <= 1000
              keepTraces:
                description: "Which traces to keep: All, which is the default, or Suspects. With Suspects, every trace is still analyzed, but only those of the ranks that a finding names, and of one healthy rank for each, are kept."
                enum:
                - All
                - Suspects
                type: string
              mode:
                description: >-
                  Trace, the default, records every operator and kernel, and needs
                  `KINETO_USE_DAEMON=1` in the job. Inspect reads Python stacks and PyTorch's flight recorder
                  from outside, and needs nothing. It names the rank and the line at which a job is
                  hung or slow.
                enum:
                - Trace
                - Inspect
                type: string
              record:
                description: What to record beside operators and kernels. Each makes the traced steps slower.
                properties:
                  flops:
                    description: Estimates of each operator's floating-point operations.
                    type: boolean
                  memory:
                    description: Tensor allocations and frees.
                    type: boolean
                  modules:
                    description: The module that called each operator.
                    type: boolean
                  shapes:
                    description: The shapes of each operator's inputs.
                    type: boolean
                  stacks:
                    description: Python call stacks. A script that ends during such a trace can hang or abort.
                    type: boolean
                type: object
              startAfter:
                description: >-
                  How long to wait before the trace, counted from when this request finds every
                  target polling. It skips a job's start-up, and does not use up `timeout`. From 0s
                  to 24h.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: write a time from 0s to 24h, such as 30s or 5m
                  rule: >-
                    self.matches('^([0-9]{1,6}([.][0-9]{1,6})?(ms|s|m|h)){1,4}$') && duration(self)
                    >= duration('0s') && duration(self) <= duration('86400s')
              target:
                description: >-
                  The processes to trace. Set exactly one of `pod`, `workload`, `selector` and
                  `node`. The other fields narrow that choice. A request reaches only pods of its own
                  namespace.
                properties:
                  acceleratorType:
                    description: >-
                      Trace only on nodes with GPUs of this type, or of a type that begins with these
                      words, such as `A100` or `H100-80GB`. With no other field, the target is this
                      namespace's pods on all such nodes.
                    maxLength: 63
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        write a type as `kubectl get gpunodes` shows it, or its first words, such as
                        A100
                      rule: self.matches('^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$')
                  container:
                    description: Only the container with this name.
                    maxLength: 63
                    type: string
                    x-kubernetes-validations:
                    - message: "write the container's bare name, as `kubectl get` shows it: lower case, with no `/`"
                      rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                  jobId:
                    description: >-
                      Only processes with this libkineto job id, which is `SLURM_JOB_ID`, or 0
                      without it.
                    format: int64
                    type: integer
                    x-kubernetes-validations:
                    - message: write a job id of 0 or more, or leave it out for any
                      rule: self >= 0
                  node:
                    description: >-
                      The name of a node. The request reaches this namespace's pods on it. A request
                      in gputrace's own namespace also reaches processes that are in no pod.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: "write the node's bare name, as `kubectl get` shows it: lower case, with no `/`"
                      rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                  pids:
                    description: >-
                      Only these processes and their descendants, at most 256. With `node` they are
                      the node's pids, and otherwise those that `ps` shows in the container. `[0]` means
                      all.
                    items:
                      format: int32
                      maximum: 2147483647.0
                      minimum: -2147483648.0
                      type: integer
                    maxItems: 256
                    type: array
                    x-kubernetes-validations:
                    - message: write pids of 1 or more, or leave it out for all
                      rule: self == [0] || self.all(pid, pid > 0)
                  pod:
                    description: The name of one pod.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: "write the pod's bare name, as `kubectl get` shows it: lower case, with no `/`"
                      rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                  podLimit:
                    description: "Trace at most this many pods, lowest ranks first: from 1 to 20480. By default all pods are traced, except that a Deployment gives one Ready pod, and a `LeaderWorkerSet` one group."
                    format: int32
                    maximum: 2147483647.0
                    minimum: -2147483648.0
                    type: integer
                    x-kubernetes-validations:
                    - message: write a number from 1 to 20480, or leave it out for the default
                      rule: self >= 1 && self <= 20480
                  processLimit:
                    description: "Trace at most this many processes in all, lowest ranks first: from 1 to 20480."
                    format: int32
                    maximum: 2147483647.0
                    minimum: -2147483648.0
                    type: integer
                    x-kubernetes-validations:
                    - message: write a number from 1 to 20480, or leave it out for the default
                      rule: self >= 1 && self <= 20480
                  ranks:
                    description: Only the workers with these global ranks, at most 2048.
                    items:
                      format: int32
                      maximum: 2147483647.0
                      minimum: -2147483648.0
                      type: integer
                    maxItems: 2048
                    type: array
                    x-kubernetes-validations:
                    - message: write ranks of 0 or more, or leave it out for all
                      rule: self.all(rank, rank >= 0)
                  selector:
                    description: The pods with these labels.
                    properties:
                      matchExpressions:
                        description: >-
                          matchExpressions is a list of label selector requirements. The requirements are
                          ANDed.
                        items:
                          description: >-
                            A label selector requirement is a selector that contains values, a key, and an
                            operator that relates the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector applies to.
                              type: string
                            operator:
                              description: >-
                                operator represents a key's relationship to a set of values. Valid operators
                                are In, NotIn, Exists and DoesNotExist.
                              type: string
                            values:
                              description: >-
                                values is an array of string values. If the operator is In or NotIn, the values
                                array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                array must be empty. This array is replaced during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        maxItems: 64
                        type: array
                        x-kubernetes-validations:
                        - message: write the operator In or NotIn with values, or Exists or DoesNotExist without
                          rule: "self.all(e, has(e.values) && size(e.values) > 0 ? e.operator in ['In', 'NotIn'] : e.operator in ['Exists', 'DoesNotExist'])"
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: >-
                          matchLabels is a map of {key,value} pairs. A single {key,value} in the
                          matchLabels map is equivalent to an element of matchExpressions, whose key field is
                          "key", the operator is "In", and the values array contains only "value". The
                          requirements are ANDed.
                        maxProperties: 64
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: "write matchLabels or matchExpressions: an empty selector would trace every pod"
                      rule: >-
                        (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                        (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                  workload:
                    description: >-
                      The workload whose pods to trace, such as a Job, a Deployment or a
                      `PyTorchJob`. It may own them through other objects. A `TrainingRun` stands for its workload.
                    properties:
                      kind:
                        description: "The kind, as kubectl reads it: `Job`, `job`, `jobs.batch` or `deploy`."
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: write a kind as kubectl reads it, such as Job or jobs.batch
                          rule: self.matches('^[A-Za-z][-A-Za-z0-9.]*$')
                      name:
                        description: The name, in the request's namespace.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: "write the workload's bare name, as `kubectl get` shows it: lower case, with no `/`"
                          rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                    required:
                    - kind
                    - name
                    type: object
                type: object
              timeout:
                description: >-
                  When to give up, at most 24h. The default is 5m. It does not run while the
                  request is queued or its workload is suspended.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: write a time from 1s to 24h, such as 90s or 10m
                  rule: >-
                    self.matches('^([0-9]{1,6}([.][0-9]{1,6})?(ms|s|m|h)){1,4}$') && duration(self)
                    >= duration('1s') && duration(self) <= duration('86400s')
              ttlSecondsAfterFinished:
                description: >-
                  Deletes the request this many seconds after it finished. By default its traces
                  stay. Ignored when Argo CD, Flux or Helm manages the request, since they would
                  create it again and trace again.
                format: int32
                maximum: 2147483647.0
                minimum: -2147483648.0
                type: integer
                x-kubernetes-validations:
                - message: write 0 or more seconds, or leave it out to keep the request
                  rule: self >= 0
              warmup:
                description: >-
                  How long the profiler runs before it records, so that its own start does not
                  show in the trace. Whole seconds from 0s to 60s, for a trace by duration. The
                  default is 1s, and at least 5s while CUPTI has yet to attach.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: write whole seconds from 0s to 60s, such as 2s
                  rule: >-
                    self.matches('^([0-9]{1,6}([.][0-9]{1,6})?(ms|s|m|h)){1,4}$') && duration(self)
                    >= duration('0s') && duration(self) <= duration('60s') &&
                    duration(self).getMilliseconds() % 1000 == 0
            type: object
            x-kubernetes-validations:
            - message: "write exactly one of target.pod, target.workload, target.selector and target.node, such as `target: {pod: trainer-0}`"
              rule: "has(self.target) && [has(self.target.pod), has(self.target.workload), has(self.target.selector), has(self.target.node)].filter(set, set).size() in (has(self.target.acceleratorType) ? [0, 1] : [1])"
            - message: "only cancel and ttlSecondsAfterFinished can be edited: new name, new capture"
              rule: "(has(self.target) ? has(oldSelf.target) && self.target == oldSelf.target : !has(oldSelf.target)) && (self.?mode.orValue('Trace') == 'Inspect') == (oldSelf.?mode.orValue('Trace') == 'Inspect') && (has(self.duration) ? has(oldSelf.duration) && self.duration == oldSelf.duration : !has(oldSelf.duration)) && (has(self.iterations) ? has(oldSelf.iterations) && self.iterations == oldSelf.iterations : !has(oldSelf.iterations)) && (has(self.warmup) ? has(oldSelf.warmup) && self.warmup == oldSelf.warmup : !has(oldSelf.warmup)) && (has(self.record) ? has(oldSelf.record) && self.record == oldSelf.record : !has(oldSelf.record)) && (self.?keepTraces.orValue('All') == 'All') == (oldSelf.?keepTraces.orValue('All') == 'All') && (has(self.startAfter) ? has(oldSelf.startAfter) && self.startAfter == oldSelf.startAfter : !has(oldSelf.startAfter)) && (has(self.timeout) ? has(oldSelf.timeout) && self.timeout == oldSelf.timeout : !has(oldSelf.timeout)) && (has(self.ignoreHeadroom) && self.ignoreHeadroom) == (has(oldSelf.ignoreHeadroom) && oldSelf.ignoreHeadroom)"
            - message: "cancel cannot be turned off: new name, new capture"
              rule: "!oldSelf.?cancel.orValue(false) || self.?cancel.orValue(false)"
            - message: write either duration or iterations, not both
              rule: "!has(self.duration) || !has(self.iterations)"
            - message: "warmup is for a trace by duration: leave it out with iterations"
              rule: "!has(self.warmup) || !has(self.iterations)"
            - message: "iterations, warmup and record are for a trace: leave them out with mode Inspect, whose length is duration"
              rule: "!(self.?mode.orValue('Trace') == 'Inspect') || !has(self.iterations) && !has(self.warmup) && !has(self.record)"
            - message: "keepTraces is for a trace: leave it out with mode Inspect, whose files are small"
              rule: "!(self.?mode.orValue('Trace') == 'Inspect') || self.?keepTraces.orValue('All') == 'All'"
            - message: >-
                write a timeout (default 5m) that is longer than warmup plus duration, with 15s
                to spare
              rule: "has(self.iterations) || !(has(self.duration) ? self.duration : self.?mode.orValue('Trace') == 'Inspect' ? '5000ms' : '500ms').matches('^([0-9]{1,6}([.][0-9]{1,6})?(ms|s|m|h)){1,4}$') || !(has(self.warmup) ? self.warmup : self.?mode.orValue('Trace') == 'Inspect' ? '0ms' : '1000ms').matches('^([0-9]{1,6}([.][0-9]{1,6})?(ms|s|m|h)){1,4}$') || !(has(self.timeout) ? self.timeout : self.?mode.orValue('Trace') == 'Inspect' ? '300000ms' : '300000ms').matches('^([0-9]{1,6}([.][0-9]{1,6})?(ms|s|m|h)){1,4}$') || duration((has(self.timeout) ? self.timeout : self.?mode.orValue('Trace') == 'Inspect' ? '300000ms' : '300000ms')) > duration((has(self.duration) ? self.duration : self.?mode.orValue('Trace') == 'Inspect' ? '5000ms' : '500ms')) + duration((has(self.warmup) ? self.warmup : self.?mode.orValue('Trace') == 'Inspect' ? '0ms' : '1000ms'))"
          status:
            default:
              observedGeneration: -1
              phase: Pending
            description: >-
              What became of the request. Each agent writes its own entry in `nodes`, and the
              operator writes the rest.
            properties:
              attempt:
                description: >-
                  How often the request was sent to its processes. It is sent again, up to 3
                  times in all, when one of them missed its start or began late.
                format: int32
                maximum: 2147483647.0
                minimum: -2147483648.0
                type: integer
              batched:
                description: "True when the operator writes `nodes` for the agents, as it does past 8 nodes and with `keepTraces: Suspects`."
                type: boolean
              completionTime:
                description: When the request finished.
                format: date-time
                type: string
              conditions:
                description: >-
                  Ready is true when the request has succeeded, Reconciling while it runs, and
                  Stalled when it ended without success. Finished is true on either outcome, so wait
                  for that one.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed. If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              firstPollTime:
                description: When gputrace first found a target process that could be traced.
                format: date-time
                type: string
              highlights:
                description: "The traces that are worth opening, at most 32. Each rank that a finding names is followed by a healthy rank to compare it with. A healthy job has one typical rank. It is set only with `manifest` or `keepTraces: Suspects`."
                items:
                  description: A process whose file is worth opening.
                  properties:
                    file:
                      description: The name of its file in the request's folder. Empty if it recorded nothing.
                      type: string
                    node:
                      default: ""
                      description: Its node.
                      type: string
                    pod:
                      default: ""
                      description: Its pod.
                      type: string
                    rank:
                      description: Its global rank, if that is known.
                      format: int32
                      maximum: 2147483647.0
                      minimum: -2147483648.0
                      type: integer
                    suspect:
                      description: True if a finding singles it out. The others are healthy peers to compare with.
                      type: boolean
                  type: object
                type: array
              job:
                description: >-
                  The workload that the target's pods belong to, such as `job/llama`. Several are
                  joined by commas.
                type: string
              length:
                description: How long it records or samples, such as `14s` or `5 steps`.
                type: string
              lengthReason:
                description: Why that length was chosen, if the spec names none.
                type: string
              manifest:
                description: >-
                  A request of more than 2048 processes has this in place of `nodes`,
                  `targetNodes` and `missing`. It has their counts, and names the files that hold the full
                  lists, which `kubectl gputrace get` reads.
                properties:
                  discarded:
                    default: 0
                    description: "How many traces were analyzed and then deleted, as `keepTraces: Suspects` asks."
                    format: int64
                    type: integer
                  failed:
                    default: 0
                    description: How many processes gave neither a trace nor an inspection.
                    format: int64
                    type: integer
                  failures:
                    description: >-
                      The failed processes and the missing pods and nodes, grouped by reason, the
                      commonest first.
                    items:
                      description: All that was lost for one reason.
                      properties:
                        concerns:
                          description: The names of the first few processes, pods or nodes.
                          type: string
                        count:
                          description: How many processes, pods or nodes.
                          format: int64
                          type: integer
                        message:
                          description: What happened to the first of them, and what to do about it.
                          type: string
                        reason:
                          description: Why they gave no trace.
                          type: string
                      required:
                      - count
                      - reason
                      type: object
                    type: array
                  inBucket:
                    description: True when the bucket has a copy too.
                    type: boolean
                  keepers:
                    description: The nodes that have a copy of these files.
                    items:
                      type: string
                    type: array
                  message:
                    description: Why a copy could not be stored.
                    type: string
                  missing:
                    default: 0
                    description: How many pods and nodes no agent traced.
                    format: int64
                    type: integer
                  nodes:
                    default: 0
                    description: >-
                      How many nodes the latest attempt has. While the request runs, the counts here
                      are updated each time that another quarter of it is done.
                    format: int64
                    type: integer
                  outdated:
                    description: >-
                      True while the files are older than the counts, because no place took the new
                      ones.
                    type: boolean
                  pages:
                    description: >-
                      The files of the list, in the request's folder, lowest ranks first. Each is
                      gzipped JSON, with a part of `nodes`, `targetNodes` and `missing`.
                    items:
                      properties:
                        file:
                          default: ""
                          description: Its name, which has a checksum of its contents in it.
                          type: string
                        firstRank:
                          description: The lowest rank in it.
                          format: int32
                          maximum: 2147483647.0
                          minimum: -2147483648.0
                          type: integer
                        lastRank:
                          description: The highest rank in it.
                          format: int32
                          maximum: 2147483647.0
                          minimum: -2147483648.0
                          type: integer
                      type: object
                    type: array
                  processes:
                    default: 0
                    description: How many processes those nodes have.
                    format: int64
                    type: integer
                  report:
                    description: The file with the report on the request, once it has finished.
                    type: string
                  stored:
                    default: 0
                    description: How many processes gave a trace or an inspection.
                    format: int64
                    type: integer
                  uploading:
                    default: 0
                    description: How many files are still on their way to the bucket.
                    format: int64
                    type: integer
                type: object
              message:
                description: What happened, and what to do about it.
                type: string
              missing:
                description: >-
                  The parts of the target that no agent traced, such as an unscheduled pod or a
                  node that is cut off.
                items:
                  description: A part of the target that no agent traced.
                  properties:
                    message:
                      description: >-
                        What happened, and what to do about it. If several entries have the same
                        message, only the first shows it.
                      type: string
                    node:
                      description: The node, if one is concerned.
                      type: string
                    pod:
                      description: The pod, if one is concerned.
                      type: string
                    reason:
                      description: Why it was not traced.
                      type: string
                  required:
                  - reason
                  type: object
                type: array
              nodes:
                description: Each node's traces.
                items:
                  description: One node's part of a request.
                  properties:
                    attempt:
                      default: 0
                      description: The attempt that this entry belongs to.
                      format: int32
                      maximum: 2147483647.0
                      minimum: -2147483648.0
                      type: integer
                    firstEnd:
                      description: When the first of these processes stopped recording.
                      format: date-time
                      type: string
                    firstStart:
                      description: When the first of these processes began to record.
                      format: date-time
                      type: string
                    lastStart:
                      description: When the last of these processes began to record.
                      format: date-time
                      type: string
                    name:
                      description: The node.
                      type: string
                    storedTime:
                      description: When the node stored the first of these traces.
                      format: date-time
                      type: string
                    traces:
                      default: []
                      description: One entry for each process that was to be traced on this node.
                      items:
                        description: One process's trace, or the reason why there is none.
                        properties:
                          container:
                            description: The container.
                            type: string
                          discarded:
                            description: "True when the trace was analyzed and then deleted, as `keepTraces: Suspects` asks. `path` is then only the name that it had."
                            type: boolean
                          message:
                            description: >-
                              What happened, and what to do about it. If several entries have the same
                              message, only the first shows it.
                            type: string
                          path:
                            description: "The verified, gzipped trace: its path on this node, or its URL in the bucket. In a status that would not fit otherwise, only its name in the request's folder."
                            type: string
                          pid:
                            default: 0
                            description: The pid, as `target.pids` numbers it.
                            format: int32
                            maximum: 2147483647.0
                            minimum: -2147483648.0
                            type: integer
                          pod:
                            description: The pod. Absent for a process outside any pod.
                            type: string
                          rank:
                            description: >-
                              The global rank, from the process's environment or its trace. Absent when it is
                              not known.
                            format: int32
                            maximum: 2147483647.0
                            minimum: -2147483648.0
                            type: integer
                          reason:
                            description: Why there is no trace.
                            type: string
                          retryable:
                            description: >-
                              True when the process missed its start or began late, and another attempt may
                              do better.
                            type: boolean
                          sha256:
                            description: The SHA-256 of that file, in hex.
                            type: string
                          sizeBytes:
                            description: The size of that file.
                            format: int64
                            type: integer
                          state:
                            default: Waiting
                            description: >-
                              Waiting, Recording, and then Stored or Failed. A process can still be Waiting
                              or Recording after a cancel or a timeout.
                            enum:
                            - Waiting
                            - Recording
                            - Stored
                            - Failed
                            type: string
                          storage:
                            description: >-
                              Uploading, `UploadFailing` or Uploaded. Absent for a trace that stays on its
                              node.
                            enum:
                            - Uploaded
                            - OnNode
                            - Uploading
                            - UploadFailing
                            - Expired
                            - NodeGone
                            type: string
                          traceId:
                            description: The `trace_id` inside the trace.
                            type: string
                        type: object
                      type: array
                    uploadError:
                      description: Why these traces are not in the bucket yet.
                      type: string
                    warnings:
                      description: This node's part of `status.warnings`.
                      items:
                        type: string
                      type: array
                  required:
                  - name
                  type: object
                  x-kubernetes-map-type: atomic
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              observedGeneration:
                description: The generation of the spec that the operator last saw, or -1 before it saw any.
                format: int64
                type: integer
              phase:
                description: >-
                  The phase is Pending, then Tracing, and ends as Succeeded, `PartiallySucceeded`
                  or Failed. After that it never changes.
                enum:
                - Pending
                - Tracing
                - Succeeded
                - PartiallySucceeded
                - Failed
                type: string
                x-kubernetes-validations:
                - message: a finished request stays finished
                  rule: oldSelf in ['Pending', 'Tracing'] || self == oldSelf
              readyTime:
                description: When `startAfter` began to run.
                format: date-time
                type: string
              reason:
                description: Why the request waits, or why a trace is missing, in one word.
                type: string
              startSkewMicroseconds:
                description: >-
                  The time from the first process's start of recording to the last one's, read
                  from the traces, by their nodes' clocks.
                format: int64
                type: integer
              startTime:
                description: When `timeout` began to run.
                format: date-time
                type: string
              storage:
                description: Where the traces are now. It goes on changing after the request has finished.
                properties:
                  message:
                    description: How many traces are in that state, and what to do about it.
                    type: string
                  state:
                    description: >-
                      One of `OnNode`, Uploading, `UploadFailing`, Uploaded, Expired and `NodeGone`.
                      If the traces differ, this is the worst of their states.
                    enum:
                    - Uploaded
                    - OnNode
                    - Uploading
                    - UploadFailing
                    - Expired
                    - NodeGone
                    type: string
                required:
                - message
                - state
                type: object
              summary:
                description: "What the traces say: the job's figures, its stragglers, and findings."
                properties:
                  communicationPercent:
                    description: >-
                      The percentage of time in which a communication kernel ran, as a mean over the
                      traces.
                    format: double
                    type: number
                  computePercent:
                    description: The percentage of time in which a compute kernel ran, as a mean over the traces.
                    format: double
                    type: number
                  findings:
                    description: >-
                      What slows the job down, at most 12 findings. The costliest comes first, and
                      caveats about the evidence come last.
                    items:
                      properties:
                        concerns:
                          description: The ranks that it concerns. Absent for the whole job.
                          type: string
                        evidence:
                          default: ""
                          description: What in the traces shows it, and how much of a step a fix could win at most.
                          type: string
                        kind:
                          default: ""
                          description: One word, such as `DataLoader` or `HostSync`.
                          type: string
                        location:
                          description: The deepest frame of the user's own code, or else an annotation.
                          type: string
                        nextStep:
                          default: ""
                          description: What to try.
                          type: string
                        title:
                          default: ""
                          description: What is wrong.
                          type: string
                      type: object
                    type: array
                  hang:
                    description: >-
                      How long the job has been hung, and which ranks hold it up. Only an inspection
                      of a hung job sets this.
                    properties:
                      culprits:
                        default: []
                        description: >-
                          The ranks that hold it up, at most 32. Empty when none stands out, as when the
                          network has failed.
                        items:
                          properties:
                            cause:
                              default: ""
                              description: >-
                                What the rank is doing at that line. If it waits for a child process, this also
                                says where the child is.
                              type: string
                            location:
                              default: ""
                              description: >-
                                The deepest frame of the user's own code, as `data.py:41 in read_shard`. Empty
                                for a rank that is gone.
                              type: string
                            node:
                              default: ""
                              description: Its node.
                              type: string
                            pod:
                              default: ""
                              description: Its pod.
                              type: string
                            rank:
                              description: Its global rank, if that is known.
                              format: int32
                              maximum: 2147483647.0
                              minimum: -2147483648.0
                              type: integer
                          type: object
                        type: array
                      seconds:
                        default: 0
                        description: >-
                          For how long the job has not moved. Without PyTorch's flight recorder, for how
                          long it was watched.
                        format: int64
                        type: integer
                    type: object
                  idlePercent:
                    description: The percentage of time in which a GPU did nothing, as a mean over the traces.
                    format: double
                    type: number
                  overlapPercent:
                    description: >-
                      The percentage of communication time in which a compute kernel ran too, as a
                      mean over the traces.
                    format: double
                    type: number
                  stepUs:
                    description: The median step, in microseconds.
                    format: double
                    type: number
                  stragglers:
                    description: The ranks that the others wait for, the worst first; at most 8.
                    items:
                      properties:
                        cause:
                          default: ""
                          description: >-
                            What the rank was doing while the others waited, and whether its GPU was
                            throttled or hot.
                          type: string
                        delayPerStepUs:
                          description: >-
                            How long a typical other rank waited for it in each step, in microseconds.
                            Absent if the step is not known.
                          format: double
                          type: number
                        delayPercent:
                          default: 0.0
                          description: >-
                            How long a typical other rank waited for it, as a percentage of the time in
                            which the ranks were compared.
                          format: double
                          type: number
                        delayUs:
                          default: 0.0
                          description: How long a typical other rank waited for it, in microseconds.
                          format: double
                          type: number
                        location:
                          description: >-
                            The deepest frame of the user's own code in which it lost the time, as
                            `train.py:88 in log_metrics`, or else an annotation.
                          type: string
                        node:
                          default: ""
                          description: Its node.
                          type: string
                        pod:
                          default: ""
                          description: Its pod.
                          type: string
                        rank:
                          description: Its global rank, if that is known.
                          format: int32
                          maximum: 2147483647.0
                          minimum: -2147483648.0
                          type: integer
                      type: object
                    type: array
                  traces:
                    default: 0
                    description: How many traces or inspected processes the verdict is based on.
                    format: int64
                    type: integer
                  verdict:
                    default: ""
                    description: The answer in one line.
                    type: string
                type: object
              target:
                description: The target as kubectl would name it, such as `job/llama`.
                type: string
              targetNodes:
                description: >-
                  The nodes that the latest attempt was sent to. If `batched` is true, it lists
                  only those that have no entry in `nodes` yet.
                items:
                  type: string
                type: array
              tracePath:
                description: "Where the trace is stored: a path on its node, or a URL in the bucket. For several traces, this is their folder."
                type: string
              warnings:
                description: Warnings of anything that may harm the job, or mislead a reader of the traces.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: GpuTraceRequest
        type: object
    served: true
    storage: true
    subresources:
      status: {}
