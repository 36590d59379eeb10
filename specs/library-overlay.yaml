overlay: 1.1.0
info: {title: The library for agents, version: "1"}
actions:
  - target: $.paths['/books'].get
    description: Say more than the owner of the spec did.
    update:
      description: The newest come first.
  - target: $.paths['/books/{id}'].delete
    description: Agents delete nothing.
    remove: true
