# docker compose -f deploy/compose.yaml up, then open http://localhost:3000
name: stream-blr

x-product: &product
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    STREAM_BLR_KAFKA__BOOTSTRAP_SERVERS: kafka:19092
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on: [kafka] # Both wait for the broker by themselves.

services:
  kafka:
    # A lone 4.3.1 broker can leave a transaction hanging when it is killed: see docs/guarantees.md.
    image: apache/kafka:4.1.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # The fleet never stops, so each partition of events and predictions keeps about its last 256 MiB.
      KAFKA_LOG_RETENTION_BYTES: 268435456
      KAFKA_LOG_SEGMENT_BYTES: 67108864

  stream-blr:
    <<: *product
    ports: ["127.0.0.1:9108:9108"]
    volumes: ["./demo.yaml:/etc/stream-blr/config.yaml:ro"]
    stop_grace_period: 45s

  fleet:
    <<: *product
    command: [demo, --feed, inf]
    healthcheck:
      disable: true # It has no port.

  prometheus:
    image: prom/prometheus:v3.13.4
    restart: unless-stopped
    command: [--config.file=/etc/stream-blr/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/stream-blr:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:13.2.4
    restart: unless-stopped
    depends_on: [prometheus]
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone on this machine may look, and there is no default password to forget.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/stream-blr.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/stream-blr.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/stream-blr.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/stream-blr.json:ro
      - grafana:/var/lib/grafana

volumes:
  kafka:
  prometheus:
  grafana:
