apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: damond
resources:
  - namespace.yaml
  - rbac.yaml
  - daemonset.yaml
configMapGenerator:
  - name: damond
    files: [damond.toml]
