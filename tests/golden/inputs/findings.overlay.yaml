overlay: 1.0.0
info: {title: Overlay, version: "1"}
actions:
  - {target: "$.paths['/gone'].get", remove: true}
  - {target: "$.tags[10]", remove: true}
