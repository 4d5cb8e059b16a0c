image:
  # Required: where you pushed the image that deploy/docker builds.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# As on the command line. The first is the default.
models:
  - HuggingFaceTB/SmolLM2-360M-Instruct

# The text of the config file, which can set any flag but the host and the port.
config: ""

# More than one needs a database.
replicas: 1

# Each names a Secret that exists, and its key.
secrets:
  # Required. At least 16 characters.
  adminToken: { name: "", key: admin-token }
  # A postgres:// URL. Without it, the store is SQLite on the volume below.
  database: { name: "", key: database-url }
  # For gated models.
  hubToken: { name: "", key: hub-token }

# Further variables, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: []

# The SQLite store, used only without a database. It outlasts `helm uninstall`.
storage:
  size: 10Gi
  className: ""

# The volume for downloaded models and compiled plugins. Give a claim to keep them between pods.
cache:
  volume: {}

gpu:
  # More than 0 needs the CUDA image.
  count: 0
  resource: nvidia.com/gpu
  runtimeClassName: ""

# The server sizes its threads and its KV cache from the limits.
resources:
  requests: { cpu: "2", memory: 4Gi }
  limits: { memory: 4Gi }

timing:
  # For downloading and loading the models.
  startSeconds: 1800
  # How long a stopping pod still takes requests, while load balancers learn of it.
  drainSeconds: 10
  # How long running requests then get to finish.
  shutdownSeconds: 120

service:
  type: ClusterIP
  port: 8080
  annotations: {}

# For the Gateway API Inference Extension, whose CRDs and endpoint picker you install apart.
inferencePool:
  enabled: false
  endpointPicker:
    # Required: the picker's Service.
    name: ""
    port: 9002
    failureMode: FailOpen
  # With any, an HTTPRoute joins them to the pool. Such as `- name: inference-gateway`.
  gateways: []

podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "8080"
nodeSelector: {}
tolerations: []
affinity: {}
