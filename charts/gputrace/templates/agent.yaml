{{- $own := .Values.agent }}{{ $gpu := .Values.gpu }}
{{- /* A folder cannot be deleted where it is mounted, so a purge mounts the one above. */}}
{{- $mount := ternary (dir $own.dataDir) $own.dataDir $own.purge }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gputrace-agent
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gputrace.selector" "agent" | nindent 4 }}
    {{- include "gputrace.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "gputrace.selector" "agent" | nindent 6 }}
  # No surge: only one agent can have a pod's socket.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels:
        {{- include "gputrace.selector" "agent" | nindent 8 }}
        {{- include "gputrace.podLabels" . | nindent 8 }}
      annotations: {{ include "gputrace.podAnnotations" $own }}
    spec:
      serviceAccountName: gputrace-agent
      hostPID: true
      {{- with $gpu.runtimeClassName }}
      runtimeClassName: {{ . | quote }}
      {{- end }}
      terminationGracePeriodSeconds: {{ int $own.terminationGracePeriodSeconds }}
      {{- include "gputrace.placement" (list . $own) | nindent 6 }}
      containers:
        - name: agent
          command: [/usr/local/bin/gputrace-agent]
          args:
            {{- include "gputrace.args" (list . $own) | nindent 12 }}
            - --ip=$(POD_IP)
            - --base-config=/etc/gputrace/base/libkineto.conf
            - --port={{ int $own.port }}
            - --data-dir={{ if $own.purge }}/host{{ end }}{{ $own.dataDir }}
            - --max-trace-mib={{ int $own.maxTraceMiB }}
            - --min-free-mib={{ int $own.minFreeMiB }}
            - --keep-mib={{ int .Values.storage.retention.nodeMiB }}
            - --gpu-interval={{ $gpu.interval }}
            - --gpu-library={{ $gpu.library }}
            {{- if $gpu.driverDir }}
            - --gpu-driver-dir=/driver
            {{- end }}
            {{- if eq (toString .Values.policy.inspection) "false" }}
            - --no-inspection
            {{- end }}
            {{- if eq (toString .Values.runs.watchSteps) "false" }}
            - --no-step-watch
            {{- end }}
            {{- if ne (int (default 100 $own.maxSamplerCpuPercent)) 100 }}
            - --max-sampler-cpu-percent={{ int $own.maxSamplerCpuPercent }}
            {{- end }}
            {{- if $gpu.dcgmMetrics }}
            - --dcgm-metrics
            {{- end }}
            {{- if not $gpu.log }}
            - --no-gpu-log
            {{- end }}
            {{- if $own.purge }}
            - --purge
            {{- end }}
          env:
            {{- /* Otherwise glibc makes up to 8 arenas for each core, and each keeps its freed memory. */}}
            {{- $env := dict "MALLOC_ARENA_MAX" "2" }}
            {{- if or $gpu.runtimeClassName $gpu.useDefaultRuntime }}
            {{- /* NVIDIA's runtime then adds NVML and every GPU, and the scheduler counts none. */}}
            {{- $env = merge $env (dict "NVIDIA_VISIBLE_DEVICES" "all" "NVIDIA_DRIVER_CAPABILITIES" "utility" "NVIDIA_MIG_MONITOR_DEVICES" "all") }}
            {{- end }}
            {{- include "gputrace.env" (list . $own $env (dict "NODE_NAME" "spec.nodeName" "POD_NAMESPACE" "metadata.namespace" "POD_IP" "status.podIP")) | trim | nindent 12 }}
          ports:
            - {name: operator, containerPort: {{ $own.port }}}
            - {name: metrics, containerPort: {{ $own.metricsPort }}}
          {{- include "gputrace.container" (list . $own) | nindent 10 }}
          securityContext:
            runAsUser: 0
            {{- if $gpu.privileged }}
            privileged: true
            {{- end }}
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add:
                - SYS_ADMIN # to enter a pod's network namespace
                - SYS_PTRACE # to open /proc/PID/root and /proc/PID/environ, and to read a process's memory
                - DAC_OVERRIDE # to read and remove the trace file of a pod's user
            {{- with $own.appArmorProfile }}
            appArmorProfile: {{ toJson . }}
            {{- end }}
            {{- with $own.seLinuxOptions }}
            seLinuxOptions: {{ toJson . }}
            {{- end }}
          volumeMounts:
            # At the node's own path, so that the path in a status is right there.
            - {name: data, mountPath: {{ if $own.purge }}/host{{ end }}{{ $mount }}}
            - {name: base, mountPath: /etc/gputrace/base, readOnly: true}
            {{- if $gpu.driverDir }}
            - {name: driver, mountPath: /driver, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
            {{- include "gputrace.storageMount" (list . $own) | nindent 12 }}
      volumes:
        - name: data
          hostPath: {path: {{ $mount }}, type: DirectoryOrCreate}
        - {name: base, configMap: {name: gputrace-base, optional: true}}
        {{- with $gpu.driverDir }}
        - name: driver
          hostPath: {path: {{ . }}, type: DirectoryOrCreate}
        {{- end }}
        {{- include "gputrace.storageVolume" (list . $own) | nindent 8 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gputrace-base
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gputrace.labels" . | nindent 4 }}
data:
  libkineto.conf: {{ $own.baseConfig | quote }}
