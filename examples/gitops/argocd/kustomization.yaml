# Adds the health checks to argocd-cm. List this folder under `components` in the kustomization that installs Argo CD.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: argocd-cm
    behavior: merge
    files:
      - resource.customizations.health.gputrace.dev_GpuTraceRequest=health.lua
      - resource.customizations.health.gputrace.dev_GpuTraceTrigger=trigger-health.lua
    options: {disableNameSuffixHash: true}
