# The config for Compose and Kubernetes.
# The access token, state key, store, public URL and API key come from the environment.
version: 1
apis:
  api:
    spec: ${SPEC_URL}
# Scripts are off unless you set `scripts: on` or add saved scripts. kubernetes/bridge.yaml has memory for these limits.
script_limits: {running: 3, memory_bytes: 250000000}
server:
  rate_limit: 600/minute
