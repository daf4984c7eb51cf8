apiVersion: batch/v1
kind: Job
metadata: {name: any}
spec:
  template:
    metadata:
      annotations:
        # Otherwise the emptyDir below would keep Cluster Autoscaler from removing the pod's node.
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: gputrace-traces
        gputrace.dev/libkineto-conf: |
          ON_DEMAND_CONFIG_UPDATE_INTERVAL_SECS=1
    spec:
      containers:
        - name: pytorch
          env:
            # On a GPU this needs PyTorch 2.7 or later, and starts CUDA at `import torch`: see docs/safety.md.
            - {name: KINETO_USE_DAEMON, value: "1"}
            - {name: VLLM_WORKER_MULTIPROC_METHOD, value: spawn}
            - {name: KINETO_CONFIG, value: /etc/gputrace/libkineto.conf}
            - {name: KINETO_ONDEMAND_TRACE_DIR, value: /var/gputrace}
          volumeMounts:
            - {name: gputrace-config, mountPath: /etc/gputrace}
            - {name: gputrace-traces, mountPath: /var/gputrace}
      volumes:
        - {name: gputrace-traces, emptyDir: {}}
        - name: gputrace-config
          downwardAPI:
            items:
              - path: libkineto.conf
                fieldRef: {fieldPath: "metadata.annotations['gputrace.dev/libkineto-conf']"}
