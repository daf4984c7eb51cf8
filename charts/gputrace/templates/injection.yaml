{{- $version := include "gputrace.mutatingPolicyVersion" . }}
{{- if and .Values.injection.enabled $version }}
# It runs inside the API server, so no webhook can keep a pod from being created.
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: gputrace-inject
  labels: {{- include "gputrace.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    # A copy of an injected pod has it all already.
    - name: not-injected
      expression: "!object.spec.?volumes.orValue([]).exists(v, v.name in ['gputrace-config', 'gputrace-traces'])"
  variables:
    - name: env
      expression: >-
        [['KINETO_USE_DAEMON', '1', ''],
         {{- if .Values.injection.teardownCupti }}
         ['TEARDOWN_CUPTI', '1', ''],
         {{- end }}
         ['VLLM_WORKER_MULTIPROC_METHOD', 'spawn', ''],
         ['KINETO_CONFIG', '/etc/gputrace/libkineto.conf', '/etc/gputrace'],
         ['KINETO_ONDEMAND_TRACE_DIR', '/var/gputrace', '/var/gputrace']]
  mutations:
    # Each row of variables.env is a name, its value, and the mount that it needs. KINETO_USE_DAEMON
    # starts CUDA at `import torch`, after which a worker that vLLM forks could not use it.
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{
            metadata: Object.metadata{annotations: {'gputrace.dev/libkineto-conf':
              object.metadata.?annotations[?'gputrace.dev/libkineto-conf'].orValue('ON_DEMAND_CONFIG_UPDATE_INTERVAL_SECS=1\n')}},
            spec: Object.spec{containers: object.spec.containers.map(c, Object.spec.containers{
              name: c.name,
              env: variables.env
                .filter(row, !c.?env.orValue([]).exists(e, e.name == row[0]) && !c.?volumeMounts.orValue([]).exists(m,
                  m.mountPath == row[2] || (row[0] == 'KINETO_CONFIG' && m.mountPath == '/etc/libkineto.conf')))
                .map(row, Object.spec.containers.env{name: row[0], value: row[1]}),
              volumeMounts: [['gputrace-config', '/etc/gputrace'], ['gputrace-traces', '/var/gputrace']]
                .filter(row, !c.?volumeMounts.orValue([]).exists(m, m.mountPath == row[1]))
                .map(row, Object.spec.containers.volumeMounts{name: row[0], mountPath: row[1]})})}}
    # An apply configuration cannot hold the atomic list of a downward-API volume.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.spec.volumes) ? [] : [JSONPatch{op: 'add', path: '/spec/volumes', value: []}]) + [
            JSONPatch{op: 'add', path: '/spec/volumes/-', value: Object.spec.volumes{
              name: 'gputrace-traces', emptyDir: Object.spec.volumes.emptyDir{}}},
            JSONPatch{op: 'add', path: '/spec/volumes/-', value: Object.spec.volumes{
              name: 'gputrace-config', downwardAPI: Object.spec.volumes.downwardAPI{items: [
                Object.spec.volumes.downwardAPI.items{path: 'libkineto.conf', fieldRef:
                  Object.spec.volumes.downwardAPI.items.fieldRef{fieldPath: "metadata.annotations['gputrace.dev/libkineto-conf']"}}]}}}]
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: gputrace-inject-pods
  labels: {{- include "gputrace.labels" . | nindent 4 }}
spec:
  policyName: gputrace-inject
  matchResources:
    objectSelector:
      matchLabels: {gputrace.dev/enabled: "true"}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: gputrace-inject-namespaces
  labels: {{- include "gputrace.labels" . | nindent 4 }}
spec:
  policyName: gputrace-inject
  matchResources:
    namespaceSelector:
      matchLabels: {gputrace.dev/enabled: "true"}
    # A pod's own label wins.
    objectSelector:
      matchExpressions: [{key: gputrace.dev/enabled, operator: DoesNotExist}]
{{- end }}
