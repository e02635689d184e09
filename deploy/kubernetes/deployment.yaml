apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-blr
  labels:
    app.kubernetes.io/name: stream-blr
spec:
  # State lives in Kafka and moves with its partition. Replicas beyond the input's partition count stand by.
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: stream-blr
  template:
    metadata:
      labels:
        app.kubernetes.io/name: stream-blr
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9108"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45 # time for a last checkpoint
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: stream-blr
      containers:
        - name: stream-blr
          image: stream-blr
          args: [run, --config, /etc/stream-blr/config.yaml]
          ports:
            - {name: metrics, containerPort: 9108}
          # /healthz watches the loop and never the broker, so an outage of Kafka restarts nothing.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 15
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 384Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/stream-blr, readOnly: true}
            - {name: secrets, mountPath: /etc/stream-blr-kafka, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        # Used only while catching up on millions of references.
        - name: scratch
          emptyDir: {}
        - name: config
          configMap: {name: stream-blr}
        # Passwords, keys and certificates, for the settings whose names end in "file".
        - name: secrets
          secret: {secretName: stream-blr-kafka, optional: true, defaultMode: 0440}
