# With its own etcd and Valkey, and the example shop. `skillway secrets` fills secrets/.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: skillway
resources: [../../base, stores, shop]
images: [{name: skillway, newName: skillway, newTag: 0.1.0}]
configMapGenerator:
  - {name: skillway-router, files: [config.yaml]}
secretGenerator:
  - {name: skillway-ca, files: [secrets/ca.crt]}
  - {name: skillway-registry, files: [secrets/registry.crt, secrets/registry.key, secrets/keys.json]}
  - {name: skillway-router, files: [secrets/router.key]}
  - {name: skillway-console, files: [secrets/session.secret]}
  - {name: skillway-etcd, files: [secrets/etcd-ca.crt, secrets/etcd.crt, secrets/etcd.key]}
  - {name: skillway-etcd-client, files: [secrets/etcd-ca.crt, secrets/etcd-client.crt, secrets/etcd-client.key]}
  - name: skillway-valkey
    files: [secrets/ca.crt, secrets/valkey.crt, secrets/valkey.key, secrets/valkey.conf, secrets/valkey.password]
  - {name: shop-publisher, files: [api.key=secrets/shop-publisher.key]}
  - {name: executor-key, files: [api.key=secrets/shop-executor.key]}
  - {name: executor-tls, files: [secrets/ca.crt, secrets/executor.crt, secrets/executor.key]}
patches:
  - path: registry.yaml
  - path: router.yaml
