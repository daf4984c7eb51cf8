# AKS with its own GPU drivers, where NVIDIA's runtime is the default one and has no RuntimeClass.
gpu:
  useDefaultRuntime: true
