# Generated from api/ by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trainingruns.gputrace.dev
spec:
  group: gputrace.dev
  names:
    categories:
    - gputrace
    kind: TrainingRun
    plural: trainingruns
    singular: trainingrun
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.workload.kind
      name: Kind
      type: string
    - jsonPath: .spec.workload.name
      name: Workload
      type: string
    - jsonPath: .status.state
      name: Status
      type: string
    - jsonPath: .status.workerCount
      name: Workers
      type: integer
    - jsonPath: .status.gpuCount
      name: GPUs
      type: integer
    - jsonPath: .status.attemptCount
      name: Attempts
      type: integer
    - jsonPath: .status.progress.state
      name: Progress
      type: string
    - jsonPath: .status.progress.step
      name: Step
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.detail
      name: Detail
      priority: 1
      type: string
    - jsonPath: .status.verdict
      name: Verdict
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A workload with PyTorch processes. The operator makes it, and keeps it for a
          while after the workload has gone. It is a valid workload in a request's target.
        properties:
          spec:
            description: The workload that this run belongs to.
            properties:
              workload:
                description: >-
                  The topmost owner of the pods, or a pod that has none. Each Job of a `CronJob`
                  is a run of its own.
                properties:
                  apiVersion:
                    description: Its group and version.
                    type: string
                  kind:
                    description: Its kind.
                    type: string
                  name:
                    description: Its name.
                    type: string
                  uid:
                    description: "Its uid: a workload that is made again is a new run."
                    type: string
                required:
                - apiVersion
                - kind
                - name
                - uid
                type: object
            required:
            - workload
            type: object
          status:
            description: "What the operator has seen of the run. Live figures are not here: see `kubectl gputrace top`."
            properties:
              attemptCount:
                default: 0
                description: How many attempts there have been, including those that are no longer listed.
                format: int64
                type: integer
              attempts:
                default: []
                description: >-
                  The last 50 attempts, the latest last. Only the last 3 keep their workers, and
                  2,048 in all.
                items:
                  description: The time from one start or restart of the workers to the next.
                  properties:
                    detail:
                      description: Why it ended, or what is amiss while it runs.
                      type: string
                    endTime:
                      description: When it was seen to have ended.
                      format: date-time
                      type: string
                    number:
                      default: 0
                      description: The attempt's number, counted from 1.
                      format: int64
                      type: integer
                    startTime:
                      description: When its first worker started.
                      format: date-time
                      type: string
                    state:
                      default: Running
                      description: Running, Finished, Errored or Aborted.
                      enum:
                      - Running
                      - Finished
                      - Errored
                      - Aborted
                      type: string
                    workers:
                      description: The attempt's workers, sorted by rank.
                      items:
                        description: One PyTorch process. Launchers and loaders are not workers.
                        properties:
                          alive:
                            default: false
                            description: False once it has ended. While its agent cannot be reached, it stays as it was.
                            type: boolean
                          carriedOver:
                            description: True if the worker was already running in the previous attempt.
                            type: boolean
                          container:
                            default: ""
                            description: The container.
                            type: string
                          gpus:
                            description: The GPUs that it holds, by their indexes on the node.
                            items:
                              format: int64
                              type: integer
                            type: array
                          id:
                            default: ""
                            description: "An id that no other process on the node has: its pid there, and its start time in clock ticks."
                            type: string
                          localRank:
                            description: Its rank among the workers of its node.
                            format: int32
                            maximum: 2147483647.0
                            minimum: -2147483648.0
                            type: integer
                          node:
                            default: ""
                            description: The node.
                            type: string
                          nodeRank:
                            description: Its node's rank.
                            format: int32
                            maximum: 2147483647.0
                            minimum: -2147483648.0
                            type: integer
                          pid:
                            default: 0
                            description: The pid, as `ps` shows it in the container.
                            format: int32
                            maximum: 2147483647.0
                            minimum: -2147483648.0
                            type: integer
                          pod:
                            default: ""
                            description: The pod.
                            type: string
                          rank:
                            description: The global rank. Absent when it is not known.
                            format: int32
                            maximum: 2147483647.0
                            minimum: -2147483648.0
                            type: integer
                          startTime:
                            description: When the process started.
                            format: date-time
                            type: string
                          visibleGpus:
                            description: The GPUs that its variables and device files let it use, its `cuda:0` first.
                            items:
                              format: int64
                              type: integer
                            type: array
                        type: object
                      type: array
                  type: object
                type: array
              captureCount:
                description: >-
                  How many requests triggers have made for the run, including those that are no
                  longer listed.
                format: int64
                type: integer
              captures:
                description: >-
                  The last 20 requests that triggers made for it, with their verdicts, the latest
                  last.
                items:
                  description: One firing of a trigger, and what its request found.
                  properties:
                    attempt:
                      description: The number of the run's attempt.
                      format: int64
                      type: integer
                    cause:
                      description: Stall, Slowdown or Schedule.
                      enum:
                      - Stall
                      - Slowdown
                      - Schedule
                      type: string
                    comparison:
                      description: >-
                        What changed since the run's previous scheduled capture. Only a scheduled
                        capture has this.
                      properties:
                        message:
                          default: ""
                          description: The change in words, with its cause if both are traces.
                          type: string
                        percent:
                          description: By how much the step got slower, or below zero quicker.
                          format: int64
                          type: integer
                        regression:
                          default: false
                          description: True if the step got slower by more than the noise.
                          type: boolean
                        with:
                          default: ""
                          description: The earlier request.
                          type: string
                      type: object
                    location:
                      description: That rank's line, as `data.py:41 in read_shard`.
                      type: string
                    mode:
                      description: The request's mode.
                      enum:
                      - Trace
                      - Inspect
                      type: string
                    noisePercent:
                      description: By how much that step had lately varied, in percent.
                      format: int64
                      type: integer
                    ongoing:
                      description: >-
                        True while the stall or the slowdown lasts, and if the run ended in it. The
                        trigger does not fire for it again.
                      type: boolean
                    phase:
                      description: >-
                        Absent until the request is made, then Pending, and at last the phase in which
                        it finished.
                      enum:
                      - Pending
                      - Tracing
                      - Succeeded
                      - PartiallySucceeded
                      - Failed
                      - null
                      type: string
                    pod:
                      description: That rank's pod.
                      type: string
                    rank:
                      description: The first rank that the verdict names.
                      format: int32
                      maximum: 2147483647.0
                      minimum: -2147483648.0
                      type: integer
                    request:
                      description: The request's name.
                      type: string
                    since:
                      description: When the stall or the slowdown began.
                      format: date-time
                      type: string
                    stepUs:
                      description: The run's step when the trigger fired, in microseconds.
                      format: int64
                      type: integer
                    time:
                      description: When the trigger fired.
                      format: date-time
                      type: string
                    trigger:
                      description: The trigger's name.
                      type: string
                    verdict:
                      description: The request's verdict, or why it has none.
                      type: string
                  required:
                  - attempt
                  - cause
                  - mode
                  - request
                  - time
                  - trigger
                  type: object
                type: array
              detail:
                description: Why the run is in that state, such as an exit code or a node that vanished.
                type: string
              endTime:
                description: When the latest attempt was seen to have ended.
                format: date-time
                type: string
              gpuCount:
                default: 0
                description: How many GPUs those workers hold.
                format: int64
                type: integer
              images:
                description: The images of the workers' containers, at most 8.
                items:
                  type: string
                type: array
              progress:
                description: Its step time, and whether it is moving, slow or stalled.
                properties:
                  attempt:
                    default: 0
                    description: The number of the attempt that these figures belong to.
                    format: int64
                    type: integer
                  baselineUs:
                    description: The usual step of this attempt, in microseconds.
                    format: int64
                    type: integer
                  changes:
                    description: The last 20 changes of the state, the latest last.
                    items:
                      properties:
                        state:
                          description: The new state.
                          enum:
                          - Unknown
                          - Moving
                          - Slow
                          - Stalled
                          - Ended
                          type: string
                        stepUs:
                          description: The step at that time, in microseconds.
                          format: int64
                          type: integer
                        time:
                          description: When the state began.
                          format: date-time
                          type: string
                      required:
                      - state
                      - time
                      type: object
                    type: array
                  longestPause:
                    description: >-
                      The longest pause after which the run went on within the last day, such as a
                      checkpoint. Only a silence that is 1.5 times as long counts as a stall.
                    properties:
                      endTime:
                        description: When it ended.
                        format: date-time
                        type: string
                      seconds:
                        description: How long no collective was issued.
                        format: int64
                        type: integer
                    required:
                    - endTime
                    - seconds
                    type: object
                  message:
                    description: Why the state is Unknown, Slow or Stalled.
                    type: string
                  since:
                    description: Since when it is in that state.
                    format: date-time
                    type: string
                  state:
                    default: Unknown
                    description: Moving, Slow, Stalled, Unknown, or Ended once the run has.
                    enum:
                    - Unknown
                    - Moving
                    - Slow
                    - Stalled
                    - Ended
                    type: string
                  step:
                    description: The step time in words, such as `412ms`.
                    type: string
                  stepUs:
                    description: The median step of the 30 s before `updateTime`, in microseconds.
                    format: int64
                    type: integer
                  updateTime:
                    description: >-
                      When these figures were taken. They are written again once they are 2% off,
                      usually at most each minute.
                    format: date-time
                    type: string
                type: object
              startTime:
                description: When the first attempt began.
                format: date-time
                type: string
              state:
                default: Running
                description: >-
                  Running, Finished, Errored or Aborted. After a failed attempt, the run stays
                  Running for up to ten minutes while its workload may restart it.
                enum:
                - Running
                - Finished
                - Errored
                - Aborted
                type: string
              traces:
                description: The last 20 requests that traced it, the latest last.
                items:
                  type: string
                type: array
              verdict:
                description: What the latest of its captures found.
                type: string
              workerCount:
                default: 0
                description: How many workers the latest attempt has.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: TrainingRun
        type: object
    served: true
    storage: true
    subresources:
      status: {}
