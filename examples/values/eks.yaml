# EKS with its NVIDIA images, where NVIDIA's runtime is the default one and has no RuntimeClass.
gpu:
  useDefaultRuntime: true
