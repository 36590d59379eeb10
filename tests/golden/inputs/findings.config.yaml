version: 1
confirm: none
check: {tool_tokens: 300, catalog_tokens: 10}
apis:
  a:
    spec: findings.yaml
    overlays: [findings.overlay.yaml]
    tools:
      GET /b?fixed*:
        description: >-
          A description that is longer than one host accepts. A description that is longer than one host accepts.
          A description that is longer than one host accepts. A description that is longer than one host accepts.
          A description that is longer than one host accepts. A description that is longer than one host accepts.
          A description that is longer than one host accepts. A description that is longer than one host accepts.
          A description that is longer than one host accepts. A description that is longer than one host accepts.
          A description that is longer than one host accepts. A description that is longer than one host accepts.
          A description that is longer than one host accepts. A description that is longer than one host accepts.
          A description that is longer than one host accepts. A description that is longer than one host accepts.
          A description that is longer than one host accepts. A description that is longer than one host accepts.
          A description that is longer than one host accepts. A description that is longer than one host accepts.
          A description that is longer than one host accepts. A description that is longer than one host accepts.
          A description that is longer than one host accepts. A description that is longer than one host accepts.
          A description that is longer than one host accepts. A description that is longer than one host accepts.
          A description that is longer than one host accepts. A description that is longer than one host accepts.
          A description that is longer than one host accepts. A description that is longer than one host accepts.
          A description that is longer than one host accepts. A description that is longer than one host accepts.
saved_scripts:
  missing: {description: Declares an unknown operation., operations: [nothing], code: "1"}
  undeclared: {description: Calls an undeclared operation., operations: [get_broken], code: await api.password()}
