# yaml-language-server: $schema=../../config/warden.schema.json
policies: [workspace.cedar]

mcpServers:
  files:
    command: npx
    args: [-y, "@modelcontextprotocol/server-filesystem@2026.8.31", ./project]
    sandbox: {write: [./project]}  # no other file of yours, and no network

agents:
  coder:
    api_key: ${WARDEN_API_KEY}
    tools: [files/list_directory, files/read_text_file, files/write_file, files/edit_file]

limits:
  - {tools: [files/write_file, files/edit_file], max: 3, per: agent, window: 1m}
