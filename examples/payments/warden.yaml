# yaml-language-server: $schema=../../config/warden.schema.json
mcpServers:
  bank:
    command: payments
    args: [./ledger, ops, "${OPS_KEY}"]
    sandbox: {write: [./ledger]}
    send_approval: true
    tools:
      pay: {approval: always}

agents:
  clerk:
    api_key: ${WARDEN_API_KEY}
    tools: [bank/pay]

reviewers:
  ops: ${OPS_KEY}
hold_wait: 1s  # so that one terminal is enough; the default keeps the call open while a person answers
