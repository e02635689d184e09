# SCRAM over TLS. It needs the Secret stream-blr-kafka, with the keys username, password and ca.crt.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: stream-blr
      spec:
        template:
          spec:
            containers:
              - name: stream-blr
                env:
                  - name: STREAM_BLR_KAFKA__SECURITY_PROTOCOL
                    value: SASL_SSL
                  - name: STREAM_BLR_KAFKA__SASL_MECHANISM
                    value: SCRAM-SHA-512
                  - name: STREAM_BLR_KAFKA__SASL_USERNAME
                    valueFrom:
                      secretKeyRef: {name: stream-blr-kafka, key: username}
                  - name: STREAM_BLR_KAFKA__SASL_PASSWORD_FILE
                    value: /etc/stream-blr-kafka/password
                  - name: STREAM_BLR_KAFKA__SSL_CAFILE
                    value: /etc/stream-blr-kafka/ca.crt
