{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $limitsEgress := or $policy.apiServerCIDRs $policy.apiServerPorts }}
{{- range $component := list "operator" "agent" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gputrace-{{ $component }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "gputrace.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "gputrace.selector" $component | nindent 6 }}
  policyTypes: [Ingress{{ if $limitsEgress }}, Egress{{ end }}]
  ingress:
    {{- with $policy.metricsFrom }}
    - from: {{ toJson . }}
      ports: [{port: {{ (get $.Values $component).metricsPort }}}]
    {{- end }}
    {{- if and (eq $component "agent") $.Values.operator.hostNetwork }}
    # From anywhere: no selector matches a pod on its node's network, and the agent accepts only the operator's key.
    - ports: [{port: {{ $.Values.agent.port }}}]
    {{- else if eq $component "agent" }}
    - from:
        - podSelector:
            matchLabels: {{- include "gputrace.selector" "operator" | nindent 14 }}
      ports: [{port: {{ $.Values.agent.port }}}]
    {{- else }}
    # From anywhere: the API server's proxy may come through a tunnel, and each call needs a ticket.
    - ports: [{port: {{ $.Values.operator.port }}}]
    {{- end }}
  {{- if $limitsEgress }}
  egress:
    {{- range $policy.apiServerPorts }}
    - ports: [{port: {{ int . }}}]
    {{- end }}
    {{- with $policy.apiServerCIDRs }}
    - to:
        {{- range . }}
        - ipBlock: {cidr: {{ . | quote }}}
        {{- end }}
    {{- end }}
    {{- range $policy.storageEgress }}
    - {{ toJson . }}
    {{- end }}
    {{- if eq $component "operator" }}
    - to:
        - podSelector:
            matchLabels: {{- include "gputrace.selector" "agent" | nindent 14 }}
      ports: [{port: {{ $.Values.agent.port }}}]
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
