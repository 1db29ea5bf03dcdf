# Copy this folder to one beside it.
# Each version is a Deployment of its own, so change all three 1.0.0s together:
# a rolling update would remove the old version's pods while it still had the traffic.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: skillway
namePrefix: greeter-1-0-0-
labels:
  - pairs: {app.kubernetes.io/instance: greeter-1.0.0}
    includeSelectors: true
images: [{name: skillway, newName: greeter, newTag: 1.0.0}]
resources: [../executor]
patches:
  - target: {kind: Deployment}
    patch: '[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "greeter.py"}]'
secretGenerator:
  - {name: executor-key, files: [secrets/api.key]}
  - {name: executor-tls, files: [secrets/ca.crt, secrets/executor.crt, secrets/executor.key]}
