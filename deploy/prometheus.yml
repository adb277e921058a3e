# The Prometheus of docker-compose.yml. For your own, copy the rule file and the scrape job.
global:
  scrape_interval: 15s

rule_files:
  - /etc/prometheus/n8n-vitals.rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

scrape_configs:
  # One job for each n8n deployment. With n8n-vitals in its name, a target that has never answered pages too.
  - job_name: n8n-vitals
    basic_auth:
      username: admin
      password_file: /run/secrets/vitals_password
    static_configs:
      - targets: [n8n-vitals:10678]
