apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: stream-blr
  labels:
    release: kube-prometheus-stack # By default that chart takes only monitors with the name of its Helm release.
spec:
  jobLabel: app.kubernetes.io/name # gives job="stream-blr", which StreamBlrDown looks for
  selector:
    matchLabels:
      app.kubernetes.io/name: stream-blr
  podMetricsEndpoints:
    - {port: metrics, interval: 15s}
