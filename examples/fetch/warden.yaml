# yaml-language-server: $schema=../../config/warden.schema.json
mcpServers:
  web:
    command: uvx
    args: [mcp-server-fetch@2026.10.24, --allow-private-ips]
    sandbox:
      # The most that a URL can open. For the public web, write ["*:443"] and drop --allow-private-ips.
      network_ceiling: ["127.0.0.1:8001", "127.0.0.1:8002"]

agents:
  reader:
    api_key: ${WARDEN_API_KEY}
    tools: [web/fetch]
