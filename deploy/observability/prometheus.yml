# Scrapes `skillway up` on this machine. Copy its data folder's targets.json here, or link to it.
global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: skillway
    file_sd_configs:
      - files: [targets.json]
