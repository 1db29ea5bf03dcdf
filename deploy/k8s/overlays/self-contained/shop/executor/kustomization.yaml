apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namePrefix: shop-1-0-0-
labels:
  - pairs: {app.kubernetes.io/instance: shop-1.0.0}
    includeSelectors: true
resources: [../../../../executor]
patches:
  - target: {kind: Deployment}
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: skillway_shop.skills}
      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: SHOP_ORDERS_URL, value: "http://shop:8080"}}
      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: SHOP_PARCELS_URL, value: "http://shop:8081"}}
      # This stands in for the shop's pipeline.
      - op: add
        path: /spec/template/spec/initContainers
        value:
          - name: publish
            image: skillway
            command: [sh, -c]
            args:
              - skillway push skillway_shop.skills "`python -c 'import skillway_shop as s; print(s.MANIFESTS)'`" --activate
            env:
              - {name: SKILLWAY_REGISTRY, value: "skillway-registry:8701"}
              - {name: SKILLWAY_ROUTER, value: "http://skillway-router:8700"}
              - {name: SKILLWAY_TLS_CA, value: /run/skillway/tls/ca.crt}
              - {name: SKILLWAY_API_KEY, valueFrom: {secretKeyRef: {name: shop-publisher, key: api.key}}}
            securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
            resources: {requests: {cpu: 250m, memory: 128Mi}, limits: {memory: 512Mi}}
            volumeMounts: [{name: tls, mountPath: /run/skillway/tls, readOnly: true}]
