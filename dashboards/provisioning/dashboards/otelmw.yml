apiVersion: 1

providers:
  - name: otelmw
    type: file
    options:
      path: /otelmw/dashboards
