# docs/kubernetes.md explains these.

# `shared`: gateways behind a router, on one Redis. `sidecar`: a gateway in each of an agent's pods.
shape: shared
# Default: 2 when shared, and otherwise 1.
replicas: null

# Warden's image, with the pinned servers in it.
image: ""
imagePullSecrets: []

# `warden export values` prints these four.
config: ""
files: {}
manifests: {}
manifestKey: ""

# The Secret that `warden export keys` prints.
keysSecret: warden-keys
# A Secret of your own, whose files the config finds in `secrets/`.
filesSecret: ""
# For the config's `${NAME}`, and for `OTEL_*`. The agent does not get them.
env: []
envFrom: []

# "::" in a cluster with IPv6.
bindAddress: 0.0.0.0
drain:
  # The shared shape only.
  delaySeconds: 5
  timeoutSeconds: 25

# Each gateway's own volume: its receipts, and its store or its seal of Redis.
storage:
  size: 5Gi
  className: ""
# The volume at /work, for spawned servers and the agent.
workspace: {}

# When shared, the gateway's container also holds the spawned servers.
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {cpu: "2", memory: 3Gi}

serviceAccount:
  # Default: the release's name.
  name: ""
  create: true
  annotations: {}
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []

networkPolicy:
  enabled: true
  # Peers that may call the router, or the agent's own ports.
  clients:
    - podSelector: {}
  # Peers that may reach `admin_listen`, such as Prometheus.
  monitors: []
  # Rules for what gateways' pods may reach, beyond DNS and the chart's Redis. Default: everything.
  egress: []

# The shared shape

tls:
  # Has tls.crt, tls.key and ca.crt, for RELEASE.NAMESPACE.svc and RELEASE-redis.NAMESPACE.svc.
  secret: ""
  # Do without, where the network is trusted or a mesh encrypts it.
  allowPlain: false

router:
  image: nginx:1.31.1
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {cpu: "2", memory: 512Mi}

redis:
  # Otherwise the config names its own `store`.
  enabled: true
  image: redis:8.8.0
  storage:
    size: 5Gi
    className: ""
  # Beyond it Redis refuses writes, and Warden calls. Keep it under half of the limit below.
  maxMemory: 900mb
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {cpu: "2", memory: 2Gi}

# The sidecar shape

agent:
  # A container's fields. The chart sets its name and its security context.
  container:
    resources:
      requests: {cpu: 100m, memory: 256Mi}
      limits: {cpu: "2", memory: 2Gi}
  user: 10003
  readOnlyRootFilesystem: true
  # The pod's further volumes, for the container's `volumeMounts`.
  volumes: []
  # Of the token at /var/run/secrets/warden/token.
  tokenAudience: warden
  shutdownSeconds: 30

executor:
  # Otherwise the gateway starts servers itself, and the pod needs no privileges.
  enabled: true
  toolUser: 10002
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {cpu: "2", memory: 3Gi}

# Holds the agent's own traffic to the gateway and these hosts. Other keys go into the config's `fence`.
fence:
  enabled: true
  network: []
