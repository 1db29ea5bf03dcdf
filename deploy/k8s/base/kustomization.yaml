# The registry, the router and the console. An overlay adds their stores and secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, registry.yaml, router.yaml, console.yaml, prometheus.yaml, network.yaml, ../../observability]
components: [../pods]
configMapGenerator:
  - name: skillway-prometheus
    files: [prometheus.yml=scrape.yml]
