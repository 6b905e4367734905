apiVersion: 1
providers:
  - name: Viva
    type: file
    options: { path: /etc/grafana/provisioning/dashboards }
