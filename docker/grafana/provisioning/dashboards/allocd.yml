apiVersion: 1
providers:
  - name: allocd
    type: file
    options:
      path: /etc/grafana/dashboards
