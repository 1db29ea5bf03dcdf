global:
  scrape_interval: 15s
rule_files: [/run/skillway/alerts/alerts.yml]
scrape_configs:
  - job_name: skillway
    kubernetes_sd_configs:
      - role: pod
        namespaces: {own_namespace: true}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: admin, action: keep}
      - {source_labels: [__meta_kubernetes_pod_phase], regex: Running, action: keep}
      - {source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], target_label: service}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: instance}
