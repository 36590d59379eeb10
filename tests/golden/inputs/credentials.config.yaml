# The kinds of credential that features.config.yaml lacks.
version: 1
apis:
  a: {spec: minimal.yaml, auth: {username: "${USER_NAME}", password: "${PASSWORD}"}}
  b: {spec: minimal.yaml, auth: {command: [vault, "${ROLE}"]}}
  c: {spec: minimal.yaml, auth: {file: token.txt}}
  d: {spec: minimal.yaml, auth: {caller_header: X-Key}}
  e: {spec: minimal.yaml, auth: {sign_in: true}}
  f: {spec: minimal.yaml, auth: {oauth: {client_id: a, flow: device}}}
