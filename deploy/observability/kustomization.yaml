# The dashboards, labelled as Grafana's sidecar looks for them, and the alert rules.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: skillway-dashboards
    files: [dashboards/traffic.json, dashboards/routing.json, dashboards/control-plane.json, dashboards/cost.json]
    options:
      labels: {grafana_dashboard: "1"}
      disableNameSuffixHash: true
  - name: skillway-alerts
    files: [alerts.yml]
