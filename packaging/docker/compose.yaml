# Three nodes, with three copies of each record. Any one of them can be stopped.
#
#   docker compose -f packaging/docker/compose.yaml up --wait
#
# From the host, the brokers are localhost:9092 to 9094, and their consoles http://localhost:9644 to 9646.
# From containers on the network cordwood_default, they are broker-1:9092 to broker-3:9092.
# Nobody has to sign in, so the ports are published on loopback only.
name: cordwood

x-node: &node
  build:
    context: ../..
    dockerfile: packaging/docker/Dockerfile
  restart: unless-stopped
  stop_grace_period: 5m
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits:
    nofile: 65536

x-settings: &settings
  KAFKA_LISTENERS: INTERNAL://:9092,EXTERNAL://:19092,CONTROLLER://:9093
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,EXTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
  KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@broker-1:9093,2@broker-2:9093,3@broker-3:9093
  KAFKA_DEFAULT_REPLICATION_FACTOR: "3"
  KAFKA_MIN_INSYNC_REPLICAS: "2"

services:
  broker-1:
    <<: *node
    environment:
      <<: *settings
      KAFKA_NODE_ID: "1"
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://broker-1:9092,EXTERNAL://localhost:9092
    ports: ["127.0.0.1:9092:19092", "127.0.0.1:9644:9644"]
    volumes: ["data-1:/var/lib/cordwood"]

  broker-2:
    <<: *node
    environment:
      <<: *settings
      KAFKA_NODE_ID: "2"
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://broker-2:9092,EXTERNAL://localhost:9093
    ports: ["127.0.0.1:9093:19092", "127.0.0.1:9645:9644"]
    volumes: ["data-2:/var/lib/cordwood"]

  broker-3:
    <<: *node
    environment:
      <<: *settings
      KAFKA_NODE_ID: "3"
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://broker-3:9092,EXTERNAL://localhost:9094
    ports: ["127.0.0.1:9094:19092", "127.0.0.1:9646:9644"]
    volumes: ["data-3:/var/lib/cordwood"]

volumes:
  data-1:
  data-2:
  data-3:
