mcpServers:
  time:
    command: uvx
    args: [mcp-server-time@2026.10.19]
agents:
  coder:
    tools: [time/*]
    purpose: Plan meetings across time zones
jwt:
  - issuer: https://kubernetes.default.svc.cluster.local  # kubectl get --raw /.well-known/openid-configuration
    audience: warden
    in_cluster: true
    agents: {"system:serviceaccount:agents:coder": coder}
limits:
  - {tools: [time/convert_time], max: 3, per: agent, window: 1h}
