# A DDP job on CPU: two pods of two ranks each. On a GPU, KINETO_USE_DAEMON needs PyTorch 2.7 or
# later and starts CUDA at `import torch`: read docs/safety.md before you copy this.
apiVersion: v1
kind: Service
metadata:
  name: example-train
spec:
  selector:
    batch.kubernetes.io/job-name: example-train
    batch.kubernetes.io/job-completion-index: "0"
  ports: [{port: 29500}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: example-train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 100
  template:
    metadata:
      labels: {app: example-train}
    spec:
      restartPolicy: OnFailure
      terminationGracePeriodSeconds: 2
      securityContext: {runAsUser: 1000, runAsGroup: 1000}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          labelSelector: {matchLabels: {app: example-train}}
      containers:
        - name: pytorch
          image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
          command: [sh, -c]
          args:
            - >-
              exec torchrun --nnodes 2 --nproc-per-node 2 --node-rank "$JOB_COMPLETION_INDEX"
              --master-addr "$EXAMPLE_TRAIN_SERVICE_HOST" --master-port 29500 /example/train.py
          env:
            - {name: KINETO_USE_DAEMON, value: "1"}
            - {name: KINETO_CONFIG, value: /example/libkineto.conf}
            - {name: GLOO_SOCKET_IFNAME, value: eth0}
            - {name: USER, value: trainer}
          resources: {requests: {cpu: 100m}}
          volumeMounts: [{name: example, mountPath: /example}]
      volumes:
        - {name: example, configMap: {name: example-train}}
