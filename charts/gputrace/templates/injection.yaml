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
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    # Cluster Autoscaler keeps the node of a pod with an emptyDir, unless this annotation names the volume.
    - {name: evictableKey, expression: "'cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes'"}
  {{- /* KINETO_USE_DAEMON starts CUDA at `import torch`, after which a worker that vLLM forks could not use it. */}}
  {{- $env := dict "KINETO_USE_DAEMON" "1" "VLLM_WORKER_MULTIPROC_METHOD" "spawn" "KINETO_CONFIG" "/etc/gputrace/libkineto.conf" "KINETO_ONDEMAND_TRACE_DIR" "/var/gputrace" }}
  {{- if .Values.injection.teardownCupti }}
  {{- $_ := set $env "TEARDOWN_CUPTI" "1" }}
  {{- end }}
  {{- /* A container with a mount of its own at one of these paths does not get the variable. */}}
  {{- $ownMounts := dict "KINETO_CONFIG" (list "/etc/gputrace" "/etc/libkineto.conf") "KINETO_ONDEMAND_TRACE_DIR" (list "/var/gputrace") }}
  mutations:
    # One JSON patch, so that a pod gets all of it or nothing. An apply configuration fails on a pod that repeats
    # a variable or a port, as many do that an operator has added to.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) + [
            JSONPatch{op: 'add', path: '/metadata/annotations/gputrace.dev~1libkineto-conf',
              value: variables.annotations[?'gputrace.dev/libkineto-conf'].orValue('ON_DEMAND_CONFIG_UPDATE_INTERVAL_SECS=1\n')},
            JSONPatch{op: 'add', path: '/metadata/annotations/' + jsonpatch.escapeKey(variables.evictableKey),
              value: variables.annotations[?variables.evictableKey].optMap(names, names + ',').orValue('') + 'gputrace-traces'}] +
          {{- range list "env" "volumeMounts" }}
          object.spec.containers.transformList(i, c, !has(c.{{ . }}),
            JSONPatch{op: 'add', path: '/spec/containers/' + string(i) + '/{{ . }}', value: []}) +
          {{- end }}
          {{- range $name, $value := $env }}
          object.spec.containers.transformList(i, c, !c.?env.orValue([]).exists(e, e.name == '{{ $name }}')
            {{- with get $ownMounts $name }} && !c.?volumeMounts.orValue([]).exists(m, m.mountPath in {{ toJson . }}){{ end }},
            JSONPatch{op: 'add', path: '/spec/containers/' + string(i) + '/env/-',
              value: Object.spec.containers.env{name: '{{ $name }}', value: '{{ $value }}'}}) +
          {{- end }}
          {{- range $name, $path := dict "gputrace-config" "/etc/gputrace" "gputrace-traces" "/var/gputrace" }}
          object.spec.containers.transformList(i, c, !c.?volumeMounts.orValue([]).exists(m, m.mountPath == '{{ $path }}'),
            JSONPatch{op: 'add', path: '/spec/containers/' + string(i) + '/volumeMounts/-',
              value: Object.spec.containers.volumeMounts{name: '{{ $name }}', mountPath: '{{ $path }}'}}) +
          {{- end }}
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
