apiVersion: 1
providers:
  - name: dyemark
    folder: dyemark
    type: file
    options: {path: /etc/grafana/dashboards}
