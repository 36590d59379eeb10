swagger: "2.0"
info: {title: Library, version: "1", description: Books and their covers. An example in Swagger 2.0.}
host: library.example.com
basePath: /v1
schemes: [https]
consumes: [application/json]
produces: [application/json]
securityDefinitions:
  key: {type: apiKey, in: header, name: X-Api-Key}
security: [{key: []}]
paths:
  /books:
    get:
      operationId: listBooks
      summary: List books
      tags: [books]
      parameters:
        - {name: genres, in: query, description: Only these genres., type: array, items: {type: string}}
        - {name: page, in: query, type: integer, default: 1}
      responses:
        "200": {description: One page of books., schema: {type: array, items: {$ref: "#/definitions/Book"}}}
    post:
      operationId: addBook
      summary: Add a book
      tags: [books]
      parameters:
        - {name: book, in: body, required: true, schema: {$ref: "#/definitions/Book"}}
      responses:
        "201": {description: The book., schema: {$ref: "#/definitions/Book"}}
  /books/{id}:
    delete:
      operationId: deleteBook
      summary: Delete a book
      tags: [books]
      parameters:
        - {name: id, in: path, required: true, type: integer}
      responses:
        "204": {description: It is gone.}
  /books/{id}/cover:
    put:
      operationId: setCover
      summary: Upload a book's cover
      tags: [covers]
      consumes: [multipart/form-data]
      parameters:
        - {name: id, in: path, required: true, type: integer}
        - {name: image, in: formData, required: true, type: file}
      responses:
        "204": {description: It is saved.}
definitions:
  Book:
    type: object
    required: [title]
    properties:
      id: {type: integer, readOnly: true}
      title: {type: string}
      genres: {type: array, items: {type: string}}
