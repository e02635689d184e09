apiVersion: 1
providers:
  - name: stream-blr
    type: file
    options:
      path: /etc/grafana/dashboards
