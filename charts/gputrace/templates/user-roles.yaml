apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gputrace-view
  labels:
    {{- include "gputrace.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules:
  - {apiGroups: [gputrace.dev], resources: [gputracerequests, gputracetriggers, trainingruns], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gputrace-edit
  labels:
    {{- include "gputrace.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    {{- end }}
rules:
  - apiGroups: [gputrace.dev]
    resources: [gputracerequests, gputracetriggers]
    verbs: [create, delete, deletecollection, get, list, patch, update, watch]
  - {apiGroups: [gputrace.dev], resources: [trainingruns], verbs: [delete, get, list, watch]}
  # The right to download, which view does not have.
  - {apiGroups: [gputrace.dev], resources: [gputracetickets], verbs: [create, delete, get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gputrace-nodes
  labels: {{- include "gputrace.labels" . | nindent 4 }}
rules:
  - {apiGroups: [gputrace.dev], resources: [gpunodes], verbs: [get, list, watch]}
{{- if and .Values.rbac.publicNodes (include "gputrace.subjects" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gputrace-nodes
  labels: {{- include "gputrace.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gputrace-nodes}
subjects: {{ include "gputrace.subjects" . }}
{{- end }}
