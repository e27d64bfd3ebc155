apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gpuhook
resources:
  - namespace.yaml
  - quota.yaml
  - daemonset.yaml
  - runtimeclass.yaml
# The name gets a hash of the content, so that new settings start a rollout.
configMapGenerator:
  - name: gpuhook-settings
    files:
      - config.toml
