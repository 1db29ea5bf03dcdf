# Nothing is allowed but DNS, and what the other policies name.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: skillway-default}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
---
# Admin ports have no authentication, so only Prometheus reaches them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: skillway-scraping}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {matchLabels: {app.kubernetes.io/component: prometheus}}
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
      ports: [{port: admin}]
---
# Pipelines may be anywhere. Only a registry may connect to etcd's port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: skillway-registry}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: registry}}
  policyTypes: [Ingress, Egress]
  ingress: [{ports: [{port: 8701}]}]
  egress: [{ports: [{port: 2379}]}]
---
# Upstreams may be anywhere, so a router may connect to every port but etcd's.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: skillway-router}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: router}}
  policyTypes: [Ingress, Egress]
  ingress: [{ports: [{port: 8700}]}]
  egress: [{ports: [{port: 1, endPort: 2378}, {port: 2381, endPort: 65535}]}]
---
# Only routers reach executors. These may connect to every port but the stores'.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: skillway-executor}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: executor}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{podSelector: {matchLabels: {app.kubernetes.io/component: router}}}]
      ports: [{port: 8702}]
  egress:
    - ports:
        - {port: 1, endPort: 2378}
        - {port: 2381, endPort: 6378}
        - {port: 6381, endPort: 8122}
        - {port: 8124, endPort: 65535}
---
# The console is a client of the registry and the router.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: skillway-console}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: console}}
  policyTypes: [Ingress, Egress]
  ingress: [{ports: [{port: 8703}]}]
  egress: [{to: [{podSelector: {}}], ports: [{port: 8700}, {port: 8701}]}]
---
# It reaches the admin ports, the API server and an Alertmanager. Grafana reaches it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: skillway-prometheus}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: prometheus}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
      ports: [{port: 9090}]
  egress:
    - {to: [{podSelector: {}}], ports: [{port: 8710, endPort: 8713}]}
    - ports: [{port: 443}, {port: 6443}, {port: 8443}, {port: 9093}]
