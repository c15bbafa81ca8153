shape: sidecar
serviceAccount:
  name: coder
agent:
  container:
    image: registry.example.com/coder:1
fence:
  network: ["api.anthropic.com:443"]
