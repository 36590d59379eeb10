get:
  operationId: listFolders
  summary: List folders
  responses:
    "200":
      description: The top folders.
      content:
        application/json:
          schema: {type: array, items: {$ref: ../schemas/folder.yaml}}
post:
  operationId: addFolder
  summary: Add a folder, with what it holds
  requestBody:
    required: true
    content:
      application/json:
        schema: {$ref: ../schemas/folder.yaml}
  responses:
    "201": {description: It is added.}
