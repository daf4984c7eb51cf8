{{- range $component := list "operator" "agent" }}
{{- $name := print "gputrace-" $component }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "gputrace.labels" $ | nindent 4 }}
  {{- with mergeOverwrite (dict) ($.Values.storage.serviceAccountAnnotations | default dict) ((get $.Values $component).serviceAccountAnnotations | default dict) }}
  annotations: {{ toJson . }}
  {{- end }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels: {{- include "gputrace.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gputrace-operator
  labels: {{- include "gputrace.labels" . | nindent 4 }}
rules:
  # create is for triggers, and delete for their keep and for ttlSecondsAfterFinished.
  - {apiGroups: [gputrace.dev], resources: [gputracerequests], verbs: [create, delete, get, list, watch]}
  - {apiGroups: [gputrace.dev], resources: [gputracetriggers], verbs: [list, watch]}
  - {apiGroups: [gputrace.dev], resources: [gputracetriggers/status], verbs: [patch]}
  - {apiGroups: [gputrace.dev], resources: [gputracerequests/status], verbs: [patch]}
  - {apiGroups: [gputrace.dev], resources: [gpunodes], verbs: [list, watch]}
  - {apiGroups: [gputrace.dev], resources: [trainingruns], verbs: [create, delete, get, list, patch, watch]}
  - {apiGroups: [gputrace.dev], resources: [trainingruns/status], verbs: [patch]}
  - {apiGroups: [gputrace.dev], resources: [gputracetickets], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # A namespace's uid tells it from an earlier one of the same name.
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  # For `doctor`, which says why a node has no agent, and why the label injects nothing.
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingadmissionpolicies], resourceNames: [gputrace-inject], verbs: [get]}
  # The owners between a workload and its pods, and whether a workload is suspended.
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [get, list]}
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [get, list]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [get, list]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list]}
  - {apiGroups: [kubeflow.org], resources: [mpijobs, pytorchjobs], verbs: [get, list]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, list]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices], verbs: [get, list]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list]}
  {{- range .Values.operator.extraWorkloads }}
  - {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [get, list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gputrace-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gputrace.labels" . | nindent 4 }}
rules:
  - {apiGroups: [gputrace.dev], resources: [gputraceoperators], verbs: [create, list, patch, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gputrace-operator], verbs: [get, patch, update]}
  {{- if and (include "gputrace.isOpenShift" .) .Values.operator.hostNetwork }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [hostnetwork-v2], verbs: [use]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gputrace-agent
  labels: {{- include "gputrace.labels" . | nindent 4 }}
rules:
  # The policy gputrace-agent narrows these writes to the agent's own node.
  - {apiGroups: [gputrace.dev], resources: [gpunodes], verbs: [create, list, patch, watch]}
  - {apiGroups: [gputrace.dev], resources: [gpunodes/status], verbs: [patch]}
  - {apiGroups: [gputrace.dev], resources: [gputracerequests/status], verbs: [get, patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gputrace-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gputrace.labels" . | nindent 4 }}
rules:
  - {apiGroups: [gputrace.dev], resources: [gputraceoperators], verbs: [list, watch]}
  {{- if include "gputrace.isOpenShift" . }}
  # No other built-in SCC allows hostPID together with added capabilities.
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
  {{- end }}
