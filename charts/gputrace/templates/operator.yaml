{{- $own := .Values.operator }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gputrace-operator
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gputrace.selector" "operator" | nindent 4 }}
    {{- include "gputrace.labels" . | nindent 4 }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels:
      {{- include "gputrace.selector" "operator" | nindent 6 }}
  # The old leader would go on with the old policy for a while after `helm upgrade --wait` returned.
  strategy:
    type: Recreate
  template:
    metadata:
      labels:
        {{- include "gputrace.selector" "operator" | nindent 8 }}
        {{- include "gputrace.podLabels" . | nindent 8 }}
      annotations: {{ include "gputrace.podAnnotations" $own }}
    spec:
      serviceAccountName: gputrace-operator
      {{- if $own.hostNetwork }}
      {{- if has 10250 (list (int $own.port) (int $own.metricsPort)) }}
      {{- fail "With operator.hostNetwork, the port 10250 is the kubelet's. Set operator.port and operator.metricsPort to ports that are free on the nodes." }}
      {{- end }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- include "gputrace.placement" (list . $own) | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        {{- /* OpenShift refuses a user outside the namespace's own range, and gives one from it. */}}
        {{- if not (include "gputrace.isOpenShift" .) }}
        runAsUser: 65532
        runAsGroup: 65532
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          command: [/usr/local/bin/gputrace-operator]
          args:
            {{- include "gputrace.args" (list . $own) | nindent 12 }}
            - --gateway-ip=$(POD_IP)
            - --gateway-port={{ int $own.port }}
            - --keep-mib={{ int .Values.storage.retention.bucketMiB }}
            {{- if eq .Values.storage.onDelete "Delete" }}
            - --delete-with-request
            {{- end }}
            - --keep-runs-for={{ .Values.runs.keepFor }}
            {{- if .Values.gpu.labelNodes }}
            - --label-nodes
            {{- end }}
            {{- with .Values.triggers }}
            {{- with .inspectStallsAfter }}
            - --inspect-stalls-after={{ . }}
            {{- end }}
            {{- if ne (int (dig "maxPerNamespacePerHour" 20 .)) 20 }}
            - --max-triggered-per-namespace={{ int .maxPerNamespacePerHour }}
            {{- end }}
            {{- if ne (int (dig "maxPerHour" 200 .)) 200 }}
            - --max-triggered={{ int .maxPerHour }}
            {{- end }}
            {{- end }}
            {{- with .Values.policy }}
            - --max-duration={{ .maxDuration }}
            - --max-iterations={{ int .maxIterations }}
            - --max-processes={{ int .maxProcesses }}
            - --max-active-per-namespace={{ int .maxActivePerNamespace }}
            {{- with .namespaces }}
            - --namespaces={{ join "," . }}
            {{- end }}
            {{- if .paused }}
            - --paused
            {{- end }}
            {{- if eq (toString .inspection) "false" }}
            - --no-inspection
            {{- end }}
            {{- end }}
          env:
            {{- include "gputrace.env" (list . $own (dict) (dict "POD_NAME" "metadata.name" "POD_NAMESPACE" "metadata.namespace" "POD_UID" "metadata.uid" "POD_IP" "status.podIP")) | trim | nindent 12 }}
          ports:
            - {name: gateway, containerPort: {{ $own.port }}}
            - {name: metrics, containerPort: {{ $own.metricsPort }}}
          {{- include "gputrace.container" (list . $own) | nindent 10 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- if include "gputrace.storageSecret" (list . $own) }}
          volumeMounts: {{- include "gputrace.storageMount" (list . $own) | nindent 12 }}
      volumes: {{- include "gputrace.storageVolume" (list . $own) | nindent 8 }}
          {{- end }}
