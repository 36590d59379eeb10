version: 1
mode: search
scripts: "on"
files: .
instructions: Use the pet tools.
apis:
  shop:
    spec: features.yaml
    structured: true
    prefix: ""
    headers: {X-Org: "${ORG}-${UNIT}", X-Plain: "1"}
    auth: {login: [{request: POST /login}]}
    schemes:
      key: ${KEY}
      oauth: {oauth: {client_id: a, client_secret: "${CLIENT_SECRET}", scopes: [read, write]}}
    tools:
      list_pets:
        listed: true
        extra_query: true
        pin: {tenant: acme, api_token: "${PET_TOKEN}"}
        select: "[].id"
        redact: [email]
        paging: {style: page, argument: page, first: 1, items: "@", next: next, total: total, more: more}
      get_file: {multi_segment: [path]}
      replace_pets: {template: "{{ status }}", description: Replace every pet at once.}
      purge_pets: {hide: true}
      purge_payments: {destructive: false}
saved_scripts:
  reset:
    description: Remove all pets.
    operations: [purge_pets]
    arguments: {reason: {type: string}}
    code: await api.purge_pets()
prompts:
  adopt: {description: Adopt a pet, template: Find a pet with list_pets.}
server:
  access:
    - {callers: [ada], scopes: [admin], claims: {groups: [it]}, exclude: [pay]}
    - {callers: ["*"], read_only: true, include: [list_pets]}
    - {callers: [bob], include: [pay]}
