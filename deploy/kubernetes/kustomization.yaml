apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: viva
resources: [namespace.yaml, episode.yaml, scorer.yaml, judge.yaml, network-policies.yaml]
images:
  # Where you pushed the Dockerfile's `service` target.
  - { name: viva, newName: registry.example/viva, newTag: 0.1.0 }
patches:
  - { path: every-deployment.yaml, target: { kind: Deployment } }
