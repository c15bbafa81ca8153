apiVersion: v2
name: warden
description: An MCP security gateway, beside an agent or shared among many
type: application
version: 0.1.0
appVersion: 0.1.0
# For sidecar containers, the sleep hook and the eviction of unhealthy pods.
kubeVersion: ">=1.30.0-0"
