# Generated from api/ by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gputracetriggers.gputrace.dev
spec:
  group: gputrace.dev
  names:
    categories:
    - gputrace
    kind: GpuTraceTrigger
    plural: gputracetriggers
    shortNames:
    - gtt
    singular: gputracetrigger
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.watchedCount
      name: Watched
      type: integer
    - jsonPath: .status.unwatchedCount
      name: Unwatched
      type: integer
    - jsonPath: .status.lastFired.time
      name: Last Fired
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Makes one GpuTraceRequest each time that a training run in its namespace stalls
          or slows, or on a schedule. The verdict goes into the TrainingRun's status and
          into an Event.
        properties:
          spec:
            description: Which runs to watch, when to look at one, and how.
            properties:
              cooldown:
                description: "The least time between two requests for one run's stalls, and between two for its slowdowns: from 0s to 720h. The default is 30m."
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: write a time from 0s to 720h, such as 30m
                  rule: >-
                    self.matches('^([0-9]{1,6}([.][0-9]{1,6})?(ms|s|m|h)){1,4}$') && duration(self)
                    >= duration('0s') && duration(self) <= duration('2592000s')
              keep:
                description: >-
                  How many finished requests to keep, from 1 to 1000. The default is 10. The
                  latest scheduled one of a running run stays in any case, since the next is compared
                  with it.
                format: int32
                maximum: 2147483647.0
                minimum: -2147483648.0
                type: integer
                x-kubernetes-validations:
                - message: write a number of requests from 1 to 1000
                  rule: self >= 1 && self <= 1000
              processLimit:
                description: "Capture at most this many of a run's processes, lowest ranks first: from 1 to 20480. The default is all."
                format: int32
                maximum: 2147483647.0
                minimum: -2147483648.0
                type: integer
                x-kubernetes-validations:
                - message: write a number from 1 to 20480, or leave it out for the default
                  rule: self >= 1 && self <= 20480
              request:
                description: "The spec of each request, without `target`, which is the run. The default is `{mode: Inspect}`. As in any request, one that names no mode is a trace."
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
                    description: "It is refused here: each request is for the run that fired."
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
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
                - message: "leave request.target out: each request is for the run that fired. Choose the runs with selector"
                  rule: "!has(self.target)"
                - message: "leave request.cancel out: to stop a trigger, delete it"
                  rule: "!self.?cancel.orValue(false)"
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
              selector:
                description: >-
                  Only the runs that have a worker in a pod with these labels. The default is all
                  in the namespace.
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
              when:
                description: "When to fire: one or more of `stalledFor`, `slowerBy` and `every`."
                properties:
                  every:
                    description: >-
                      Fire once the run is past its start-up, and then at this interval, from 10s to
                      720h. Each capture is compared with the one before.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: write a time from 10s to 720h, such as 24h for each day
                      rule: >-
                        self.matches('^([0-9]{1,6}([.][0-9]{1,6})?(ms|s|m|h)){1,4}$') && duration(self)
                        >= duration('10s') && duration(self) <= duration('2592000s')
                  slowerBy:
                    description: >-
                      Fire when the run's step has stayed longer than its baseline, which is its
                      usual step time.
                    properties:
                      for:
                        description: How long the step must stay that slow, from 5s to 1h. The default is 2m.
                        maxLength: 64
                        type: string
                        x-kubernetes-validations:
                        - message: write a time from 5s to 1h, such as 30s or 2m
                          rule: >-
                            self.matches('^([0-9]{1,6}([.][0-9]{1,6})?(ms|s|m|h)){1,4}$') && duration(self)
                            >= duration('5s') && duration(self) <= duration('3600s')
                      percent:
                        description: How many percent longer than its baseline the step must be, from 5 to 1000.
                        format: int32
                        maximum: 2147483647.0
                        minimum: -2147483648.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: "write a percent from 5 to 1000, such as `slowerBy: {percent: 20, for: 2m}`"
                      rule: has(self.percent) && self.percent >= 5 && self.percent <= 1000
                  stalledFor:
                    description: >-
                      Fire when the run has issued no collective for this long, from 5s to 1h. The
                      silence must also last three steps, and 1.5 times as long as any earlier pause,
                      such as a checkpoint.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: write a time from 5s to 1h, such as 30s or 2m
                      rule: >-
                        self.matches('^([0-9]{1,6}([.][0-9]{1,6})?(ms|s|m|h)){1,4}$') && duration(self)
                        >= duration('5s') && duration(self) <= duration('3600s')
                type: object
            type: object
            x-kubernetes-validations:
            - message: "write one or more of when.stalledFor, when.slowerBy and when.every, such as `when: {stalledFor: 2m}`"
              rule: >-
                has(self.when) && (has(self.when.stalledFor) || has(self.when.slowerBy) ||
                has(self.when.every))
          status:
            default:
              observedGeneration: -1
            description: What the trigger watches, and when it last fired.
            properties:
              conditions:
                description: >-
                  Ready is true once the operator has seen the trigger. If the administrator's
                  policy would refuse its requests, Ready is false and Stalled is true.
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
              heldBack:
                description: >-
                  The first 100 runs for which it would fire now, if its cooldown, a budget or
                  the policy did not hold it back.
                items:
                  properties:
                    message:
                      description: Why, and what to do.
                      type: string
                    run:
                      description: The `TrainingRun`.
                      type: string
                  required:
                  - message
                  - run
                  type: object
                type: array
              lastFired:
                description: Its latest request.
                properties:
                  cause:
                    description: Stall, Slowdown or Schedule.
                    enum:
                    - Stall
                    - Slowdown
                    - Schedule
                    type: string
                  request:
                    description: The request that it made.
                    type: string
                  run:
                    description: The `TrainingRun`.
                    type: string
                  time:
                    description: When it fired.
                    format: date-time
                    type: string
                required:
                - cause
                - request
                - run
                - time
                type: object
              message:
                description: What it does now, or why it cannot.
                type: string
              observedGeneration:
                default: 0
                description: The generation of the spec that the operator last saw, or -1 before it saw any.
                format: int64
                type: integer
              unwatched:
                description: The first 100 runs that it cannot watch, each with the reason.
                items:
                  properties:
                    message:
                      description: Why, and what to do.
                      type: string
                    run:
                      description: The `TrainingRun`.
                      type: string
                  required:
                  - message
                  - run
                  type: object
                type: array
              unwatchedCount:
                default: 0
                description: >-
                  How many running runs it selects but cannot watch, because their step time is
                  not known.
                format: int64
                type: integer
              watched:
                description: The first 100 runs that it watches.
                items:
                  type: string
                type: array
              watchedCount:
                default: 0
                description: How many running runs the trigger selects and watches.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: GpuTraceTrigger
        type: object
        x-kubernetes-validations:
        - message: choose a name of at most 63 characters, since it labels the trigger's requests
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
