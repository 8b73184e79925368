# Set-up is in docs/deployment.md. No secret has a default.
name: dyemark

x-guarded: &guarded
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-home: &home
  DYEMARK_SECRET: ${DYEMARK_SECRET:?64 hexadecimal digits}
  DYEMARK_DATABASE_URL: postgresql://dyemark:${POSTGRES_PASSWORD:?letters and digits}@postgres/dyemark
  VLLM_API_KEY: ${VLLM_API_KEY:?the key between the gateway and the engine}
  LITELLM_MASTER_KEY: ${LITELLM_MASTER_KEY:?the gateway's admin key, which starts with sk-}
  HF_TOKEN: ${HF_TOKEN:-}

services:
  postgres:
    <<: *guarded
    image: postgres:17
    user: postgres
    environment:
      POSTGRES_USER: dyemark
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?letters and digits}
    volumes: [database:/var/lib/postgresql/data]
    networks: [marking]
    healthcheck: {test: [CMD, pg_isready, --host=127.0.0.1, --username=dyemark], interval: 5s, retries: 20}

  keys:
    <<: *guarded
    restart: "no"
    build: {context: .., dockerfile: deploy/Dockerfile, target: watcher}
    command: [keys, create]
    environment: *home
    configs: [&settings {source: dyemark, target: /data/dyemark.yaml}]
    volumes: [home:/data, cache:/cache]
    networks: [marking]
    depends_on: {postgres: {condition: service_healthy}}

  vllm:
    <<: *guarded
    build: {context: .., dockerfile: deploy/Dockerfile, target: vllm}
    command: ["${MODEL:?our model's name on the Hub}", --port, "8000"]
    environment:
      DYEMARK_SECRET: ${DYEMARK_SECRET:?64 hexadecimal digits}
      DYEMARK_FALLBACK_DIRECTIVE: ${DYEMARK_FALLBACK_DIRECTIVE:-}
      DYEMARK_STEERING_LAYERS: ${DYEMARK_STEERING_LAYERS:-}
      VLLM_API_KEY: ${VLLM_API_KEY:?the key between the gateway and the engine}
      HF_TOKEN: ${HF_TOKEN:-}
    shm_size: 8g
    volumes: [cache:/cache]
    networks: [marking]
    healthcheck: {test: [CMD, curl, --fail, "http://127.0.0.1:8000/health"], interval: 10s, start_period: 1h}
    deploy: {resources: {reservations: {devices: [{driver: nvidia, count: all, capabilities: [gpu]}]}}}

  litellm:
    <<: *guarded
    build: {context: .., dockerfile: deploy/Dockerfile, target: litellm}
    command: [--config, /etc/litellm.yaml, --port, "4000"]
    environment: *home
    configs: [*settings, {source: litellm, target: /etc/litellm.yaml}]
    volumes: [home:/data, cache:/cache]
    networks: [marking]
    ports: ["${GATEWAY_ADDRESS:-127.0.0.1}:4000:4000"]
    depends_on: {keys: {condition: service_completed_successfully}}

  watcher:
    <<: *guarded
    build: {context: .., dockerfile: deploy/Dockerfile, target: watcher}
    environment:
      <<: *home
      DYEMARK_READ_TOKEN: ${DYEMARK_READ_TOKEN:?24 characters or more}
    configs: [*settings]
    env_file: [{path: suspects.env, required: false}]
    volumes: [home:/data, cache:/cache]
    networks: [marking, monitoring]
    ports: ["127.0.0.1:8400:8400"]
    depends_on: {keys: {condition: service_completed_successfully}, vllm: {condition: service_healthy}}

  prometheus:
    <<: *guarded
    image: prom/prometheus:v3.5.0
    user: nobody
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=400d
    secrets: [read_token]
    volumes: [./prometheus:/etc/prometheus:ro, metrics:/prometheus]
    networks: [monitoring]

  alertmanager:
    <<: *guarded
    image: prom/alertmanager:v0.28.1
    user: nobody
    entrypoint: [/bin/sh, -ec]
    command:
      - >-
        awk '{ at = index($$0, "ALERT_WEBHOOK_URL"); print at ? substr($$0, 1, at - 1) ENVIRON["ALERT_WEBHOOK_URL"] : $$0 }'
        /etc/dyemark/alertmanager.yaml > /alertmanager/config.yaml;
        exec alertmanager --config.file=/alertmanager/config.yaml --storage.path=/alertmanager --cluster.listen-address=
    environment:
      ALERT_WEBHOOK_URL: ${ALERT_WEBHOOK_URL:?where alerts are sent}
    volumes: [./alertmanager:/etc/dyemark:ro, alerts:/alertmanager]
    networks: [monitoring]

  grafana:
    <<: *guarded
    image: grafana/grafana:12.1.0
    user: "472"
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?for the user admin}
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    networks: [monitoring]
    ports: ["127.0.0.1:3000:3000"]

configs:
  dyemark:
    content: |
      model: ${MODEL}
      database_url_env: DYEMARK_DATABASE_URL
      engine: {url: "http://vllm:8000/v1", api_key_env: VLLM_API_KEY}
      gateway: {url: "http://litellm:4000/v1", api_key_env: LITELLM_MASTER_KEY}
  litellm:
    content: |
      model_list:
        - model_name: ${MODEL}
          litellm_params:
            model: hosted_vllm/${MODEL}
            api_base: http://vllm:8000/v1
            api_key: os.environ/VLLM_API_KEY
          model_info: {dyemark: true}
      litellm_settings:
        callbacks: [dyemark_middleware.hook.callback]

secrets:
  read_token: {environment: DYEMARK_READ_TOKEN}

networks: {marking: {}, monitoring: {}}
volumes: {alerts: {}, cache: {}, database: {}, grafana: {}, home: {}, metrics: {}}
