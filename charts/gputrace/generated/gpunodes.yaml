# Generated from api/ by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpunodes.gputrace.dev
spec:
  group: gputrace.dev
  names:
    categories:
    - gputrace
    kind: GpuNode
    plural: gpunodes
    singular: gpunode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.inventory.gpuCount
      name: GPUs
      type: integer
    - jsonPath: .status.inventory.acceleratorTypes[0]
      name: Type
      type: string
    - jsonPath: .status.inventory.driverVersion
      name: Driver
      type: string
    - jsonPath: .status.inventory.message
      name: Message
      priority: 1
      type: string
    - jsonPath: .status.agent.address
      name: Address
      type: string
    - jsonPath: .status.agent.version
      name: Version
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A node that runs a gputrace agent. It has its Node's name, is written by that
          agent alone, and goes when the Node goes.
        properties:
          spec:
            description: "Empty: a `GpuNode` only reports."
            type: object
          status:
            description: What the node's agent reports.
            properties:
              agent:
                description: The agent that last ran on the node.
                properties:
                  address:
                    description: The IP address and port where it listens for the operator.
                    type: string
                  capabilities:
                    description: >-
                      What it can do, such as Trace. The operator asks nothing else of it. An agent
                      that lists nothing is of the first release, and can only trace.
                    items:
                      type: string
                    type: array
                  fingerprint:
                    description: The SHA-256 of its TLS certificate, in hex. The operator accepts no other.
                    type: string
                  namespace:
                    default: ""
                    description: The namespace that gputrace is installed in.
                    type: string
                  version:
                    description: Its release.
                    type: string
                required:
                - address
                - fingerprint
                - version
                type: object
              inventory:
                description: The node's GPUs, CPUs and memory.
                properties:
                  acceleratorTypes:
                    description: The accelerator types of the GPUs, sorted. A node with mixed GPUs has several.
                    items:
                      type: string
                    type: array
                  cpus:
                    default: 0
                    description: The node's logical CPUs.
                    format: int64
                    type: integer
                  cudaVersion:
                    description: The newest CUDA version that the driver supports.
                    type: string
                  driverVersion:
                    description: The version of the NVIDIA driver.
                    type: string
                  gpuCount:
                    default: 0
                    description: The number of GPUs, or the number that an administrator declared.
                    format: int64
                    type: integer
                  gpus:
                    description: Every GPU that the agent sees, by index.
                    items:
                      description: One physical GPU. What its source does not tell is left out.
                      properties:
                        acceleratorType:
                          description: >-
                            A short form of the model that is valid as a label value, such as
                            A100-80GB-SXM4.
                          type: string
                        displayActive:
                          description: Enabled if a display is initialized on it, or else Disabled.
                          type: string
                        displayMode:
                          description: Enabled if a display is connected to it, or else Disabled.
                          type: string
                        index:
                          default: 0
                          description: Its number on the node, as nvidia-smi shows it.
                          format: int64
                          type: integer
                        memoryBytes:
                          description: Its total memory.
                          format: int64
                          type: integer
                        migInstances:
                          description: The parts that MIG splits it into.
                          items:
                            description: A part of a GPU that CUDA sees as a device of its own.
                            properties:
                              computeInstance:
                                default: 0
                                description: The id of the compute instance inside the GPU instance.
                                format: int64
                                type: integer
                              gpuInstance:
                                default: 0
                                description: The id of the GPU instance, which owns the memory.
                                format: int64
                                type: integer
                              index:
                                default: 0
                                description: "Its number on the GPU: the 1 of 0:1."
                                format: int64
                                type: integer
                              memoryBytes:
                                description: The memory of the GPU instance.
                                format: int64
                                type: integer
                              profile:
                                description: Its size, such as 1g.10gb.
                                type: string
                              uuid:
                                description: Its identity, which starts with MIG-.
                                type: string
                            type: object
                          type: array
                        minor:
                          description: The N of its device file /dev/nvidiaN, which can differ from the index.
                          format: int64
                          type: integer
                        model:
                          description: The product's name, as the driver gives it.
                          type: string
                        pciAddress:
                          description: Its PCI address, such as 00000000:1A:00.0.
                          type: string
                        serial:
                          description: The serial number on the board.
                          type: string
                        uuid:
                          description: Its lasting identity, which starts with GPU-.
                          type: string
                      type: object
                    type: array
                  memoryBytes:
                    default: 0
                    description: The node's main memory.
                    format: int64
                    type: integer
                  message:
                    description: What is missing or wrong, and what to do about it.
                    type: string
                  source:
                    default: none
                    description: "Where the list of GPUs comes from: NVML, procfs or none. Only NVML gives telemetry."
                    enum:
                    - NVML
                    - procfs
                    - none
                    type: string
                type: object
              keepsAutomaticSince:
                description: >-
                  The same for the requests that triggers made, whose traces expire first. Absent
                  while it is the same.
                format: date-time
                type: string
              keepsSince:
                description: >-
                  The node has every trace that was stored since this time, and has not been
                  moved to a bucket or deleted with its request. Older ones have expired.
                format: date-time
                type: string
            type: object
        required:
        - spec
        title: GpuNode
        type: object
    served: true
    storage: true
    subresources:
      status: {}
