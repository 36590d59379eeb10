openapi: 3.0.3
info: {title: Minimal, version: "1"}
paths:
  /me:
    get: {operationId: get, summary: Get the user, responses: {"200": {description: ok}}}
    delete: {operationId: delete, summary: Delete the user, responses: {"204": {description: ok}}}
