{{/* A cluster has one gputrace, so names do not depend on the release. */}}

{{- define "gputrace.selector" -}}
app.kubernetes.io/name: gputrace
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "gputrace.labels" -}}
app.kubernetes.io/part-of: gputrace
app.kubernetes.io/managed-by: {{ .Release.Service }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The parts of a pod that both programs have. Takes the root and the component's values. */}}
{{- define "gputrace.placement" -}}
{{- $root := index . 0 }}{{ $own := index . 1 -}}
enableServiceLinks: false
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
{{- range . }}
  - name: {{ . | quote }}
{{- end }}
{{- end }}
{{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with get $own $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* The parts of a container that both programs have. Takes the same. */}}
{{- define "gputrace.container" -}}
{{- $root := index . 0 }}{{ $own := index . 1 }}{{ $image := $root.Values.image -}}
{{- if $image.digest -}}
image: {{ printf "%s@%s" $image.repository $image.digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" $image.repository ($image.tag | default $root.Chart.AppVersion) | quote }}
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- with $own.resources }}
resources: {{ toJson . }}
{{- end }}
{{- with include "gputrace.storageSecret" . }}
# Optional, so that a mistake in its name does not keep the agent from answering polls.
envFrom: [{secretRef: {name: {{ . | quote }}, optional: true}}]
{{- end }}
startupProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 1
  failureThreshold: 600
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 30
  timeoutSeconds: 5
{{- end }}

{{/* Takes the same. */}}
{{- define "gputrace.args" -}}
{{- $root := index . 0 }}{{ $own := index . 1 -}}
- --metrics-ip=$(POD_IP)
- --metrics-port={{ int $own.metricsPort }}
- {{ printf "--log-level=%s" $root.Values.logging.level | quote }}
- --keep-for={{ $root.Values.storage.retention.maxAge }}
{{- with $root.Values.storage.url }}
- --storage-url={{ . }}
{{- end }}
{{- if $root.Values.logging.json }}
- --log-json
{{- end }}
{{- end }}

{{/* Takes the same, a map of the chart's own variables, which the user's replace, and a map from variable to field of the pod. */}}
{{- define "gputrace.env" -}}
{{- $root := index . 0 }}{{ $own := index . 1 }}{{ $fields := index . 3 }}
{{- $all := mergeOverwrite (dict) (index . 2) ($root.Values.storage.env | default dict) ($own.env | default dict) }}
{{- range $name, $_ := $fields }}
{{- if hasKey ($own.env | default dict) $name }}
{{- fail (printf "The chart sets the variable %s itself. Take it out of your values." $name) }}
{{- end }}
{{- /* storage.env is for both programs, and may name one that only the other lacks. */}}
{{- $all = omit $all $name }}
{{- end }}
{{- range $name, $value := $all }}
{{- /* Helm reads each number as a float, and would print a million as 1e+06. */}}
{{- $text := ternary (int64 $value) $value (kindIs "float64" $value) | toString }}
- {name: {{ $name | quote }}, value: {{ $text | replace "$" "$$" | quote }}}
{{- end }}
{{- range $name, $path := $fields }}
- name: {{ $name }}
  valueFrom: {fieldRef: {fieldPath: {{ $path }}}}
{{- end }}
{{- end }}

{{/* Both pods stay out of service meshes: a strict one would refuse the API server's calls to the operator. */}}
{{- define "gputrace.podLabels" -}}
{{- $noIstio := dict "sidecar.istio.io/inject" "false" "istio.io/dataplane-mode" "none" -}}
{{ include "gputrace.labels" . }}
{{ mergeOverwrite $noIstio (.Values.storage.podLabels | default dict) | toYaml }}
{{- end }}

{{/* Takes the component's values. */}}
{{- define "gputrace.podAnnotations" -}}
{{ mergeOverwrite (dict "linkerd.io/inject" "disabled") (.podAnnotations | default dict) | toJson }}
{{- end }}

{{/* The name of a program's Secret for the bucket, or nothing. This and the next two take the root and the component's values. */}}
{{- define "gputrace.storageSecret" -}}
{{ (index . 1).storageSecret | default (index . 0).Values.storage.secret | default "" }}
{{- end }}

{{- define "gputrace.storageMount" -}}
{{- if include "gputrace.storageSecret" . -}}
- {name: storage, mountPath: /etc/gputrace/storage, readOnly: true}
{{- end }}
{{- end }}

{{- define "gputrace.storageVolume" -}}
{{- with include "gputrace.storageSecret" . -}}
- {name: storage, secret: {secretName: {{ . | quote }}, optional: true}}
{{- end }}
{{- end }}

{{/* `true` on OpenShift, and otherwise nothing. */}}
{{- define "gputrace.isOpenShift" -}}
{{- if or .Values.openShift (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}true{{ end }}
{{- end }}

{{/* `true` on GKE, and otherwise nothing. Some tools cut the suffix off the version, so its own API counts too. */}}
{{- define "gputrace.isGke" -}}
{{- if or (contains "-gke" .Capabilities.KubeVersion.Version) (.Capabilities.APIVersions.Has "networking.gke.io/v1") }}true{{ end }}
{{- end }}

{{/*
Who may read GpuNodes and call the operator, as a JSON list, or nothing for nobody. On GKE every Google account is
authenticated, so there that group gets these rights only where an upgrade would otherwise take them away.
*/}}
{{- define "gputrace.subjects" -}}
{{- $everyone := list (dict "apiGroup" "rbac.authorization.k8s.io" "kind" "Group" "name" "system:authenticated") }}
{{- if .Values.rbac.subjects }}
{{- toJson .Values.rbac.subjects }}
{{- else if not (include "gputrace.isGke" .) }}
{{- toJson $everyone }}
{{- else if .Release.IsUpgrade }}
{{- $gateway := lookup "rbac.authorization.k8s.io/v1" "RoleBinding" .Release.Namespace "gputrace-gateway" }}
{{- $nodes := lookup "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "" "gputrace-nodes" }}
{{- if has (first $everyone) (concat ($gateway.subjects | default list) ($nodes.subjects | default list)) }}
{{- toJson $everyone }}
{{- end }}
{{- end }}
{{- end }}

{{/* The version of MutatingAdmissionPolicy that the cluster serves, or nothing. */}}
{{- define "gputrace.mutatingPolicyVersion" -}}
{{- $found := "" }}
{{- range list "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $found = . }}
{{- end }}
{{- end }}
{{- $found }}
{{- end }}
