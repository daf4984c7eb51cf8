# GKE Standard with Google's drivers. Autopilot refuses the agent's hostPID.
gpu:
  driverDir: /home/kubernetes/bin/nvidia
  # GKE gives the device files only to pods that request a GPU or are privileged.
  privileged: true
rbac:
  # Write your own group here. On GKE, "every authenticated user" would be every Google account.
  subjects:
    - {kind: Group, name: ml-engineers@example.com}
