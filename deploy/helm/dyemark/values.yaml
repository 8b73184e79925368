# Required: a Secret with DYEMARK_SECRET, DYEMARK_DATABASE_URL and DYEMARK_READ_TOKEN, and the variables that
# `settings` names. With the gateway or the engine, also LITELLM_MASTER_KEY and VLLM_API_KEY.
secret: ""

# dyemark.yaml. `model` is required; `database_url_env` is filled in, and so are `gateway`, `engine` and
# `hook_metrics` for the parts that this chart runs.
settings:
  model: ""

# Each image is a target of deploy/Dockerfile, in your own registry.
watcher:
  image: ""
  replicas: 2
  resources: {requests: {cpu: "1", memory: 2Gi}}
  volumes: [] # For model_path, a private pool, or API keys in files.
  volumeMounts: []

gateway:
  image: "" # Leave it empty to keep your own LiteLLM.
  replicas: 1
  spool: 1Gi
  resources: {requests: {cpu: "1", memory: 1Gi}}

engine:
  image: "" # Leave it empty to keep your own vLLM, and name that in `settings.engine`.
  replicas: 1
  arguments: []
  resources: {limits: {nvidia.com/gpu: 1}}

monitoring:
  operator: false # A ServiceMonitor and a PrometheusRule, for the Prometheus Operator.
  labels: {}
  url: http://127.0.0.1:8400 # Where people reach the control API, for the links to runbooks.
  dashboards: true # A ConfigMap for Grafana's sidecar.
