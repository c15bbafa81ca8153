shape: shared
replicas: 2
tls:
  secret: warden-tls
networkPolicy:
  clients:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: agents}}
