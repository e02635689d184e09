apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-blr
spec:
  maxUnavailable: 1
  # Every pod is unready while Kafka is down, which must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: stream-blr
