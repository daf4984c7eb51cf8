apiVersion: v1
kind: Service
metadata:
  name: gputrace
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gputrace.labels" . | nindent 4 }}
spec:
  selector: {{- include "gputrace.selector" "operator" | nindent 4 }}
  ports: [{name: https, port: 443, targetPort: gateway}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gputrace-gateway
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gputrace.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["https:gputrace:https"], verbs: [get]}
{{- if and .Values.rbac.publicGateway (include "gputrace.subjects" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gputrace-gateway
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gputrace.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gputrace-gateway}
subjects: {{ include "gputrace.subjects" . }}
{{- end }}
