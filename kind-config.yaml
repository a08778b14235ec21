kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
    kubeadmConfigPatches:
      # Mounted Secrets refresh in 10 s, not a minute, which the tests of rotation wait for.
      - |
        kind: KubeletConfiguration
        syncFrequency: 10s
