# With etcd, Valkey or Redis, and ClickHouse outside. `skillway secrets` fills secrets/.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: skillway
resources: [../../base]
images: [{name: skillway, newName: skillway, newTag: 0.1.0}]
configMapGenerator:
  - {name: skillway-router, files: [config.yaml]}
secretGenerator:
  - {name: skillway-ca, files: [secrets/ca.crt]}
  - {name: skillway-registry, files: [secrets/registry.crt, secrets/registry.key, secrets/keys.json]}
  - {name: skillway-router, files: [secrets/router.key]}
  - {name: skillway-console, files: [secrets/session.secret]}
  - {name: skillway-etcd-client, files: [secrets/etcd-ca.pem, secrets/etcd-cert.pem, secrets/etcd-key.pem]}
  - {name: skillway-registry-store, envs: [secrets/registry.env]}
  - {name: skillway-router-stores, envs: [secrets/router.env]}
patches:
  - target: {kind: Deployment, name: skillway-registry}
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/envFrom, value: [{secretRef: {name: skillway-registry-store}}]}
  - target: {kind: Deployment, name: skillway-router}
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/envFrom, value: [{secretRef: {name: skillway-router-stores}}]}
  - target: {kind: HorizontalPodAutoscaler, name: skillway-(registry|router)}
    patch: |-
      - {op: replace, path: /spec/minReplicas, value: 3}
