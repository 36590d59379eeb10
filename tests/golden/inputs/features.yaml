# Every field of a lock file, and every note that the mapper adds to a description.
openapi: 3.2.0
info: {title: Features, version: "1", description: An API with one of everything.}
servers: [{url: "http://127.0.0.1:9/v1"}]
tags: [{name: pets, description: Pet records.}]
security: [{oauth: []}, {key: []}]
paths:
  /pets:
    get:
      operationId: listPets
      summary: List pets
      tags: [pets]
      parameters:
        - {name: page, in: query, schema: {type: integer}}
        - {name: tenant, in: query, schema: {type: string}}
        - {name: api_token, in: header, schema: {type: string}}
        - {name: next, in: query, allowReserved: true, schema: {type: string}}
        - {name: filter, in: query, content: {application/json: {schema: {type: object}}}}
      responses:
        "200":
          description: ok
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Pet"}}}}
    post:
      operationId: addPet
      summary: Add a pet
      requestBody:
        content:
          application/json:
            schema: {type: object, required: [name], properties: {name: {type: string}, "a b": {type: string}}}
      responses: {"201": {description: The pet that was added}}
    put:
      operationId: replacePets
      summary: Replace the pets
      requestBody:
        required: true
        content: {application/xml: {schema: {$ref: "#/components/schemas/Pet"}}}
      responses: {"204": {description: ok}}
    patch:
      operationId: feedPets
      summary: Feed the pets
      responses: {"200": {description: ok, content: {application/json: {schema: {$ref: "#/components/schemas/Pet"}}}}}
    delete: {operationId: purgePets, summary: Purge the pets, responses: {"204": {description: ok}}}
  /payments:
    delete: {operationId: purgePayments, summary: Purge the payments, responses: {"204": {description: ok}}}
    post:
      operationId: pay
      deprecated: true
      summary: Pay a bill
      requestBody:
        required: true
        content:
          application/json:
            schema:
              oneOf:
                - {type: object, required: [card], properties: {card: {type: string}}}
                - {type: object, required: [iban], properties: {iban: {type: string}}}
      responses: {"200": {description: ok}}
  /files/{path}/{ref}:
    get:
      operationId: getFile
      summary: Download a file
      servers: [{url: "http://127.0.0.1:9/files"}]
      parameters:
        - {name: path, in: path, required: true, schema: {type: string}}
        - {name: ref, in: path, required: true, schema: {type: string, pattern: "^heads/.+$"}}
      responses: {"200": {description: ok, content: {application/pdf: {}}}}
  /uploads?kind=photo:
    post:
      operationId: upload
      summary: Upload photos
      requestBody:
        required: true
        content:
          multipart/form-data:
            encoding: {写真: {contentType: image/png}}
            schema:
              type: object
              properties:
                写真: {type: string, format: binary, description: The main photo.}
                others: {type: array, items: {type: string, format: binary}}
      responses: {"200": {description: ok}}
  /imports:
    post:
      operationId: importCsv
      summary: Import a table
      requestBody:
        content: {text/csv: {schema: {type: object, description: One row., properties: {id: {type: string}}}}}
      responses: {"200": {description: ok}}
    put:
      operationId: importLines
      summary: Import records
      requestBody: {content: {application/x-ndjson: {schema: {type: object, description: One record.}}}}
      responses: {"200": {description: ok}}
    patch:
      operationId: importText
      summary: Import plain lines
      requestBody: {content: {text/plain: {schema: {type: array, items: {type: string}}}}}
      responses: {"200": {description: ok}}
  /transfers:
    post:
      operationId: transfer
      deprecated: true
      description: >-
        Step 0 moves the money between two accounts of one customer.
        Step 1 moves the money between two accounts of one customer.
        Step 2 moves the money between two accounts of one customer.
        Step 3 moves the money between two accounts of one customer.
        Step 4 moves the money between two accounts of one customer.
        Step 5 moves the money between two accounts of one customer.
        Step 6 moves the money between two accounts of one customer.
        Step 7 moves the money between two accounts of one customer.
        Step 8 moves the money between two accounts of one customer.
        Step 9 moves the money between two accounts of one customer.
        Step 10 moves the money between two accounts of one customer.
        Step 11 moves the money between two accounts of one customer.
        Step 12 moves the money between two accounts of one customer.
        Step 13 moves the money between two accounts of one customer.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties: {amount: {type: number}}
              oneOf:
                - {required: [a_long_field_name_of_payment_method_00]}
                - {required: [a_long_field_name_of_payment_method_01]}
                - {required: [a_long_field_name_of_payment_method_02]}
                - {required: [a_long_field_name_of_payment_method_03]}
                - {required: [a_long_field_name_of_payment_method_04]}
                - {required: [a_long_field_name_of_payment_method_05]}
                - {required: [a_long_field_name_of_payment_method_06]}
                - {required: [a_long_field_name_of_payment_method_07]}
                - {required: [a_long_field_name_of_payment_method_08]}
                - {required: [a_long_field_name_of_payment_method_09]}
                - {required: [a_long_field_name_of_payment_method_10]}
                - {required: [a_long_field_name_of_payment_method_11]}
                - {required: [a_long_field_name_of_payment_method_12]}
                - {required: [a_long_field_name_of_payment_method_13]}
                - {required: [a_long_field_name_of_payment_method_14]}
                - {required: [a_long_field_name_of_payment_method_15]}
                - {required: [a_long_field_name_of_payment_method_16]}
                - {required: [a_long_field_name_of_payment_method_17]}
                - {required: [a_long_field_name_of_payment_method_18]}
                - {required: [a_long_field_name_of_payment_method_19]}
                - {required: [a_long_field_name_of_payment_method_20]}
                - {required: [a_long_field_name_of_payment_method_21]}
      responses: {"200": {description: The receipt of the transfer}}
components:
  securitySchemes:
    key: {type: apiKey, in: query, name: key, description: An API key.}
    oauth:
      type: oauth2
      flows:
        clientCredentials: {tokenUrl: "http://127.0.0.1:9/token", refreshUrl: "http://127.0.0.1:9/refresh", scopes: {}}
  schemas:
    Pet:
      type: object
      xml: {name: pet, prefix: p, namespace: "urn:pets"}
      properties:
        id: {type: integer, xml: {attribute: true}}
        email: {type: string}
        parent: {$ref: "#/components/schemas/Pet"}
        children: {type: array, items: {$ref: "#/components/schemas/Pet"}}
        owner: {oneOf: [{type: string}, {type: object, properties: {name: {type: string}}}]}
        extra: {}
