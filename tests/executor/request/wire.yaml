# Minimal cases, each for a class of bug found in OpenAPI-to-MCP bridges. All specs and data are invented.
# `why` explains the case, `upstream` is the mock API's response, and test_wire.py checks `expect`.

- id: query-array-not-exploded
  why: With explode false the items are sent as one comma-joined value, not as repeated keys.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /books:
        get:
          operationId: listBooks
          parameters:
            - {name: tags, in: query, explode: false, schema: {type: array, items: {type: string}}}
          responses: {'200': {description: ok}}
  arguments: {tags: [a, b]}
  expect:
    method: GET
    path: /books
    query: [[tags, "a,b"]]

- id: query-deep-object
  why: A deepObject parameter becomes one bracketed key per member.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /books:
        get:
          operationId: listBooks
          parameters:
            - name: where
              in: query
              style: deepObject
              explode: true
              schema: {type: object, properties: {genre: {type: string}, year: {type: integer}}}
          responses: {'200': {description: ok}}
  arguments: {where: {genre: poetry, year: 1990}}
  expect:
    query: [["where[genre]", poetry], ["where[year]", "1990"]]

- id: query-falsy-and-reserved-values
  why: False and zero are real values, and ampersand, plus and hash inside a value must survive decoding.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /books:
        get:
          operationId: listBooks
          parameters:
            - {name: lent, in: query, schema: {type: boolean}}
            - {name: offset, in: query, schema: {type: integer}}
            - {name: q, in: query, schema: {type: string}}
          responses: {'200': {description: ok}}
  arguments: {lent: false, offset: 0, q: "C++ & C#=fun"}
  expect:
    query: [[lent, "false"], [offset, "0"], [q, "C++ & C#=fun"]]

- id: path-array-simple-style
  why: An array in a path is its items joined by literal commas, not the repr of a Python list.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /books/{ids}:
        get:
          operationId: getBooks
          parameters:
            - {name: ids, in: path, required: true, schema: {type: array, items: {type: integer}}}
          responses: {'200': {description: ok}}
  arguments: {ids: [7, 8, 9]}
  expect:
    path: /books/7,8,9

- id: path-value-escaped
  why: Slash, space, question mark, hash and percent in a value are escaped so it stays one segment.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /shelves/{name}/books:
        get:
          operationId: listShelf
          parameters:
            - {name: name, in: path, required: true, schema: {type: string}}
          responses: {'200': {description: ok}}
  arguments: {name: "a/b c?d#e%"}
  expect:
    path: /shelves/a%2Fb%20c%3Fd%23e%25/books
    query: []

- id: path-dot-segment-rejected
  why: A value of two dots names the parent path even when percent-encoded (RFC 3986 6.2.2), so it cannot be sent as data.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /shelves/{name}/books:
        get:
          operationId: listShelf
          parameters:
            - {name: name, in: path, required: true, schema: {type: string}}
          responses: {'200': {description: ok}}
  arguments: {name: ".."}
  expect:
    no_request: true
    is_error: true

- id: path-value-missing-rejected
  why: Without a required path value the call fails, and the unfilled placeholder is never sent.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /books/{id}:
        delete:
          operationId: deleteBook
          parameters:
            - {name: id, in: path, required: true, schema: {type: string}}
          responses: {'200': {description: ok}}
  arguments: {}
  expect:
    no_request: true
    is_error: true
    required: [id]

- id: post-arguments-sent-in-declared-location
  why: Path, query and header values stay out of the JSON body, and the query is still sent on a POST.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /shelves/{shelf}/books:
        post:
          operationId: addBook
          parameters:
            - {name: shelf, in: path, required: true, schema: {type: string}}
            - {name: notify, in: query, schema: {type: string}}
            - {name: X-Trace, in: header, schema: {type: string}}
          requestBody:
            required: true
            content:
              application/json:
                schema: {type: object, additionalProperties: false, properties: {name: {type: string}}}
          responses: {'200': {description: ok}}
  arguments: {shelf: s1, notify: all, X-Trace: abc, name: Atlas}
  expect:
    method: POST
    path: /shelves/s1/books
    query: [[notify, all]]
    headers: {x-trace: abc}
    json: {name: Atlas}

- id: cookie-parameter-sent
  why: A cookie parameter belongs in the Cookie header and nowhere else.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /books:
        get:
          operationId: listBooks
          parameters:
            - {name: branch, in: cookie, schema: {type: string}}
          responses: {'200': {description: ok}}
  arguments: {branch: north}
  expect:
    headers: {cookie: branch=north}
    query: []

- id: reserved-header-parameters-ignored
  why: OpenAPI says header parameters named Authorization, Accept or Content-Type are ignored, so the model is never asked for a token.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /books:
        get:
          operationId: listBooks
          parameters:
            - {name: Authorization, in: header, required: true, schema: {type: string}}
            - {name: Accept, in: header, schema: {type: string}}
            - {name: Content-Type, in: header, schema: {type: string}}
          responses: {'200': {description: ok}}
  arguments: {}
  expect:
    path: /books
    not_properties: [Authorization, Accept, Content-Type]
    required: []
    absent_headers: [authorization]

- id: body-form-urlencoded
  why: A form-only body is sent as a form, with an array as repeated fields.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /notices:
        post:
          operationId: sendNotice
          requestBody:
            required: true
            content:
              application/x-www-form-urlencoded:
                schema:
                  type: object
                  properties: {text: {type: string}, urgent: {type: boolean}, to: {type: array, items: {type: string}}}
          responses: {'200': {description: ok}}
  arguments: {text: "due & late", urgent: true, to: [r1, r2]}
  expect:
    properties: [text, urgent, to]
    headers: {content-type: application/x-www-form-urlencoded}
    form: [[text, "due & late"], [urgent, "true"], [to, r1], [to, r2]]

- id: body-form-deep-object-encoding
  why: The encoding map decides how an object-valued form field is written.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /fines:
        post:
          operationId: createFine
          requestBody:
            required: true
            content:
              application/x-www-form-urlencoded:
                schema:
                  type: object
                  properties: {cents: {type: integer}, labels: {type: object, additionalProperties: {type: string}}}
                encoding: {labels: {style: deepObject, explode: true}}
          responses: {'200': {description: ok}}
  arguments: {cents: 250, labels: {desk: front}}
  expect:
    form: [[cents, "250"], ["labels[desk]", front]]

- id: body-multipart-text-fields
  why: A multipart body is real multipart even with no file in it.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /reviews:
        post:
          operationId: addReview
          requestBody:
            required: true
            content:
              multipart/form-data:
                schema: {type: object, properties: {text: {type: string}, stars: {type: integer}}}
          responses: {'200': {description: ok}}
  arguments: {text: gripping, stars: 4}
  expect:
    properties: [text, stars]
    form: [[text, gripping], [stars, "4"]]

- id: body-plain-text
  why: A text body is sent as raw text, with no JSON quotes or wrapper.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /motd:
        put:
          operationId: setMotd
          requestBody:
            required: true
            content:
              text/plain:
                schema: {type: string}
          responses: {'200': {description: ok}}
  arguments: {body: 'Closed on "Monday"'}
  expect:
    method: PUT
    body: 'Closed on "Monday"'

- id: body-top-level-array
  why: An array body is offered as one argument and sent unwrapped.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /books/batch:
        post:
          operationId: addBooks
          requestBody:
            required: true
            content:
              application/json:
                schema: {type: array, items: {type: object, properties: {name: {type: string}}}}
          responses: {'200': {description: ok}}
  arguments: {body: [{name: A}, {name: B}]}
  expect:
    required: [body]
    json: [{name: A}, {name: B}]

- id: body-on-delete
  why: OpenAPI 3.1 permits a body on DELETE, and an advertised body has to be sent.
  spec: |
    openapi: 3.1.0
    info: {title: Library, version: '1'}
    paths:
      /holds:
        delete:
          operationId: dropHolds
          requestBody:
            required: true
            content:
              application/json:
                schema: {type: object, required: [ids], properties: {ids: {type: array, items: {type: integer}}}}
          responses: {'200': {description: ok}}
  arguments: {ids: [1, 2]}
  expect:
    method: DELETE
    query: []
    json: {ids: [1, 2]}

- id: body-null-sent-query-null-dropped
  why: An explicit null in a nullable body field is data, an omitted field stays omitted, and a null query value is omitted (RFC 6570).
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /profile:
        patch:
          operationId: patchProfile
          parameters:
            - {name: reason, in: query, schema: {type: string, nullable: true}}
          requestBody:
            required: true
            content:
              application/json:
                schema: {type: object, properties: {motto: {type: string, nullable: true}, city: {type: string, nullable: true}}}
          responses: {'200': {description: ok}}
  arguments: {motto: null, reason: null}
  expect:
    query: []
    json: {motto: null}

- id: body-additional-properties-sent
  why: Keys that additionalProperties allows are part of the body and must not be dropped.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /labels:
        put:
          operationId: setLabels
          requestBody:
            required: true
            content:
              application/json:
                schema: {type: object, properties: {owner: {type: string}}, additionalProperties: {type: string}}
          responses: {'200': {description: ok}}
  arguments: {owner: desk, floor: second}
  expect:
    json: {owner: desk, floor: second}

- id: allof-merged
  why: Fields and required lists from every allOf branch, nested ones too, appear in the flat schema.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /books:
        post:
          operationId: addBook
          requestBody:
            required: true
            content:
              application/json:
                schema:
                  allOf:
                    - $ref: '#/components/schemas/Item'
                    - {type: object, required: [pages], properties: {pages: {type: integer}}}
          responses: {'200': {description: ok}}
    components:
      schemas:
        Item:
          allOf:
            - {type: object, required: [name], properties: {name: {type: string}}}
            - {type: object, properties: {note: {type: string}}}
  arguments: {name: Atlas, pages: 90}
  expect:
    properties: [name, note, pages]
    required: [name, pages]
    json: {name: Atlas, pages: 90}

- id: oneof-body-second-branch
  why: Either branch of a oneOf body can be called, so the input schema requires neither branch's field.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /lookups:
        post:
          operationId: lookUp
          requestBody:
            required: true
            content:
              application/json:
                schema:
                  oneOf:
                    - {type: object, required: [isbn], properties: {isbn: {type: string}}}
                    - {type: object, required: [barcode], properties: {barcode: {type: integer}}}
          responses: {'200': {description: ok}}
  arguments: {barcode: 4411}
  expect:
    properties: [isbn, barcode]
    required: []
    json: {barcode: 4411}

- id: discriminator-child-fields-sent
  why: The body names only the parent schema, yet fields of the child it selects must reach the API.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /media:
        post:
          operationId: addMedium
          requestBody:
            required: true
            content:
              application/json:
                schema: {$ref: '#/components/schemas/Medium'}
          responses: {'200': {description: ok}}
    components:
      schemas:
        Medium:
          type: object
          required: [kind]
          properties: {kind: {type: string}}
          discriminator: {propertyName: kind, mapping: {disc: '#/components/schemas/Disc'}}
        Disc:
          allOf:
            - $ref: '#/components/schemas/Medium'
            - {type: object, properties: {minutes: {type: integer}}}
  arguments: {kind: disc, minutes: 74}
  expect:
    json: {kind: disc, minutes: 74}

- id: path-level-parameters-merged
  why: Path-level parameters, referenced ones included, are inherited, and an operation-level parameter overrides them.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /branches/{branch}/books:
        summary: Books of one branch
        parameters:
          - $ref: '#/components/parameters/Branch'
          - {name: limit, in: query, required: true, schema: {type: integer}}
        get:
          operationId: listBooks
          parameters:
            - {name: limit, in: query, required: false, schema: {type: integer}}
          responses: {'200': {description: ok}}
    components:
      parameters:
        Branch: {name: branch, in: path, required: true, schema: {type: string}}
  arguments: {branch: north}
  expect:
    properties: [branch, limit]
    required: [branch]
    path: /branches/north/books
    query: []

- id: ref-recursive-schema
  why: A schema that contains itself must load and accept nested data.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /topics:
        post:
          operationId: addTopic
          requestBody:
            required: true
            content:
              application/json:
                schema: {$ref: '#/components/schemas/Topic'}
          responses: {'200': {description: ok}}
    components:
      schemas:
        Topic:
          type: object
          required: [name]
          properties:
            name: {type: string}
            parts: {type: array, items: {$ref: '#/components/schemas/Topic'}}
  arguments: {name: a, parts: [{name: b, parts: [{name: c, parts: [{name: d}]}]}]}
  expect:
    properties: [name, parts]
    json: {name: a, parts: [{name: b, parts: [{name: c, parts: [{name: d}]}]}]}

- id: boolean-exclusive-bound-accepts
  why: The 3.0 boolean exclusiveMinimum is translated, so 1 passes a lower bound of 0 (true must not be read as the number 1).
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /fines:
        post:
          operationId: createFine
          requestBody:
            required: true
            content:
              application/json:
                schema: {type: object, properties: {amount: {type: number, minimum: 0, exclusiveMinimum: true}}}
          responses: {'200': {description: ok}}
  arguments: {amount: 1}
  expect:
    json: {amount: 1}

- id: boolean-exclusive-bound-rejects
  why: The translated bound still excludes 0, and MCP requires servers to validate tool input.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /fines:
        post:
          operationId: createFine
          requestBody:
            required: true
            content:
              application/json:
                schema: {type: object, properties: {amount: {type: number, minimum: 0, exclusiveMinimum: true}}}
          responses: {'200': {description: ok}}
  arguments: {amount: 0}
  expect:
    no_request: true
    is_error: true

- id: read-only-not-an-input
  why: In 3.0 a readOnly field is for responses only, even when the shared schema lists it as required.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /books:
        post:
          operationId: addBook
          requestBody:
            required: true
            content:
              application/json:
                schema: {type: object, required: [id, name], properties: {id: {type: integer, readOnly: true}, name: {type: string}}}
          responses: {'200': {description: ok}}
  arguments: {name: Atlas}
  expect:
    not_properties: [id]
    required: [name]
    json: {name: Atlas}

- id: pattern-with-unicode-class
  why: A valid ECMA-262 pattern that Python's re cannot compile must not block a matching value (Python validators reject this spec for the same reason).
  spec: |
    openapi: 3.1.0
    info: {title: Library, version: '1'}
    paths:
      /towns:
        get:
          operationId: findTown
          parameters:
            - {name: name, in: query, schema: {type: string, pattern: '^\p{L}+$'}}
          responses: {'200': {description: ok}}
  arguments: {name: Köln}
  expect:
    query: [[name, Köln]]

- id: json-looking-string-stays-a-string
  why: Repairing stringified objects must not touch a field that is declared as a string.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /snippets:
        post:
          operationId: addSnippet
          requestBody:
            required: true
            content:
              application/json:
                schema: {type: object, properties: {code: {type: string}, meta: {type: object}}}
          responses: {'200': {description: ok}}
  arguments: {code: '{"a": 1}', meta: {a: 1}}
  expect:
    json: {code: '{"a": 1}', meta: {a: 1}}

- id: yaml-unquoted-scalars
  why: The 200 key is unquoted on purpose. Under YAML 1.2, the unquoted dates, `on` and `no` are all strings.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: 2025-03-01}
    paths:
      /hours:
        get:
          operationId: getHours
          parameters:
            - {name: on, in: query, schema: {type: string, enum: [2025-03-01, 2025-03-02], example: 2025-03-01}}
            - {name: country, in: query, schema: {type: string, enum: [se, no]}}
          responses:
            200: {description: ok}
  arguments: {"on": "2025-03-02", country: "no"}
  expect:
    properties: ["on", country]
    query: [["on", "2025-03-02"], [country, "no"]]

- id: operation-without-id-or-description
  why: operationId and description are both optional, so this is still a tool; its trailing slash is part of the path.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /hours/:
        get:
          summary: Opening hours
          responses: {'200': {description: ok}}
  arguments: {}
  expect:
    method: GET
    path: /hours/

- id: operation-id-long-with-special-characters
  why: A long operationId with slashes and spaces is legal and must yield a callable tool.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /overdue:
        get:
          operationId: circulation/reports/list every overdue loan for each branch of the regional network (including archived readers, lost items and waived fines)
          responses: {'200': {description: ok}}
  arguments: {}
  expect:
    method: GET
    path: /overdue

- id: swagger2-body-parameter
  why: The name of a Swagger 2.0 body parameter is only a label and never wraps the JSON.
  spec: |
    swagger: '2.0'
    info: {title: Library, version: '1'}
    paths:
      /books:
        post:
          operationId: addBook
          consumes: [application/json]
          parameters:
            - {name: payload, in: body, required: true, schema: {$ref: '#/definitions/Book'}}
          responses: {'200': {description: ok}}
    definitions:
      Book: {type: object, required: [name], properties: {name: {type: string}}}
  arguments: {name: Atlas}
  expect:
    required: [name]
    json: {name: Atlas}

- id: response-204-is-success
  why: An empty 204 is a success, even with a JSON Content-Type and a schema declared for the 200.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /holds/current:
        delete:
          operationId: dropHold
          responses:
            '200':
              description: dropped
              content:
                application/json:
                  schema: {type: object, required: [id], properties: {id: {type: integer}}}
            '204': {description: nothing to drop}
  arguments: {}
  upstream: {status: 204, headers: {content-type: application/json}, body: ''}
  expect:
    method: DELETE
    is_error: false

- id: response-image
  why: PNG bytes come back as an image block instead of being decoded as text.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /cover:
        get:
          operationId: getCover
          responses:
            '200':
              description: ok
              content:
                image/png:
                  schema: {type: string, format: binary}
  arguments: {}
  upstream: {status: 200, headers: {content-type: image/png}, body_base64: 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC'}
  expect:
    content_type: image

- id: response-nullable-field
  why: A null in a field that 3.0 marks nullable is a valid response and must pass any output schema.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /loan:
        get:
          operationId: getLoan
          responses:
            '200':
              description: ok
              content:
                application/json:
                  schema: {type: object, properties: {name: {type: string}, fine: {type: number, nullable: true}}}
  arguments: {}
  upstream: {status: 200, headers: {content-type: application/json}, body: '{"name": "Atlas", "fine": null}'}
  expect:
    text_contains: [Atlas]

- id: response-violates-schema
  why: The 200 response violates its schema, but the write succeeded (RFC 9110), so reporting a failure could cause a duplicate write.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /loans:
        post:
          operationId: openLoan
          responses:
            '200':
              description: ok
              content:
                application/json:
                  schema: {type: object, required: [id, due], properties: {id: {type: integer}, due: {type: string}}}
  arguments: {}
  upstream: {status: 200, headers: {content-type: application/json}, body: '{"id": "L-77", "due": null}'}
  expect:
    is_error: false
    text_contains: [L-77]

- id: response-error-flagged-with-detail
  why: A 4xx is a tool error, and the model needs the API's explanation to correct itself.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /loans:
        post:
          operationId: openLoan
          responses: {'200': {description: ok}}
  arguments: {}
  upstream: {status: 409, headers: {content-type: application/problem+json}, body: '{"detail": "copy is already lent"}'}
  expect:
    is_error: true
    text_contains: [copy is already lent]

- id: name-collision-path-and-body
  why: The body field keeps its name and the parameter gets its location as a suffix.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /books/{id}:
        put:
          operationId: first_operation
          parameters:
            - {name: id, in: path, required: true, schema: {type: integer}}
          requestBody:
            required: true
            content:
              application/json:
                schema: {type: object, properties: {id: {type: string}}}
          responses: {'200': {description: ok}}
  arguments: {id_path: 7, id: B-9}
  expect: {path: /books/7, json: {id: B-9}}

- id: argument-names-hosts-reject
  why: Names that hosts reject are rewritten for the model and restored on the wire.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /books:
        get:
          operationId: first_operation
          parameters:
            - {name: 'filter[id]', in: query, schema: {type: string}}
            - {name: $top, in: query, schema: {type: integer}}
          responses: {'200': {description: ok}}
  arguments: {filter_id: a, top: 3}
  expect: {query: [['filter[id]', a], [$top, '3']]}

- id: stringified-values-decoded
  why: Models send objects and numbers as JSON strings; where the schema does not allow a string, they are decoded.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /books:
        post:
          operationId: first_operation
          requestBody:
            required: true
            content:
              application/json:
                schema: {type: object, properties: {meta: {type: object}, pages: {type: integer}}}
          responses: {'200': {description: ok}}
  arguments: {meta: '{"a": 1}', pages: '90'}
  expect: {json: {meta: {a: 1}, pages: 90}}

- id: misspelled-argument-rejected
  why: A dropped filter would return the wrong rows as a success, so the call fails and suggests the closest name.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /books:
        get:
          operationId: first_operation
          parameters:
            - {name: status, in: query, schema: {type: string}}
          responses: {'200': {description: ok}}
  arguments: {staus: lent}
  expect: {no_request: true, is_error: true, text_contains: [staus, status]}

- id: defaults-are-not-sent
  why: A default is applied by the server; sending it in a PATCH would overwrite stored data.
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      /books:
        patch:
          operationId: first_operation
          requestBody:
            required: true
            content:
              application/json:
                schema: {type: object, properties: {name: {type: string}, lent: {type: boolean, default: false}}}
          responses: {'200': {description: ok}}
  arguments: {name: Atlas}
  expect: {json: {name: Atlas}}

- id: query-method
  why: OpenAPI 3.2 has the QUERY method, a read with a body.
  spec: |
    openapi: 3.2.0
    info: {title: Library, version: '1'}
    paths:
      /books:
        query:
          operationId: first_operation
          requestBody:
            required: true
            content:
              application/json:
                schema: {type: object, properties: {text: {type: string}}}
          responses: {'200': {description: ok}}
  arguments: {text: maps}
  expect: {method: QUERY, json: {text: maps}}

- id: path-pattern-requires-slashes
  why: The pattern matches only values with a slash, and the gateway routes on those segments, so the slashes stay literal.
  source: https://github.com/grpc-ecosystem/grpc-gateway/issues/4784
  spec: |
    swagger: '2.0'
    info: {title: Library, version: '1'}
    paths:
      '/v1/{name}:lend':
        post:
          operationId: doIt
          parameters:
            - {name: name, in: path, required: true, type: string, pattern: 'shelves/[^/]+/books/[^/]+'}
          responses: {'200': {description: ok}}
  arguments: {name: shelves/s1/books/b2}
  expect: {path: '/v1/shelves/s1/books/b2:lend'}

- id: x-ms-paths-served
  why: Operations distinguished by a query string are declared under x-ms-paths, and some specs have nothing under paths.
  source: https://github.com/Azure/azure-rest-api-specs/blob/main/specification/storage/data-plane/Microsoft.QueueStorage/stable/2018-03-28/queue.json
  spec: |
    swagger: '2.0'
    info: {title: Library, version: '1'}
    paths: {}
    x-ms-paths:
      '/{shelf}?part=labels':
        get:
          operationId: doIt
          parameters:
            - {name: shelf, in: path, required: true, type: string}
          responses: {'200': {description: ok}}
  arguments: {shelf: s1}
  expect:
    path: /s1
    query:
    - [part, labels]

- id: query-deep-object-scalar-list
  why: Rails reads where[ids][0] as a hash with the key "0". Empty brackets are a list to Rails, PHP, qs and Stripe alike.
  source: https://github.com/wopian/kitsu/pull/781
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      '/books':
        get:
          operationId: doIt
          parameters:
            - {name: where, in: query, style: deepObject, explode: true, schema: {type: object, properties: {ids: {type: array, items: {type: integer}}}}}
          responses: {'200': {description: ok}}
  arguments:
    where:
      ids: [1, 2]
  expect:
    query:
    - ['where[ids][]', '1']
    - ['where[ids][]', '2']

- id: accept-version-from-header-parameter
  why: A required Accept parameter with one value is the only place where this spec states the API version.
  source: https://github.com/PagerDuty/api-schema/issues/160
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      '/books':
        get:
          operationId: doIt
          parameters:
            - {name: Accept, in: header, required: true, schema: {type: string, default: 'application/vnd.library+json;version=2'}}
          responses: {'200': {description: ok, content: {application/json: {schema: {type: object}}}}}
  arguments: {}
  expect:
    headers: {accept: application/vnd.library+json;version=2}

- id: form-empty-list-clears
  why: An empty list in a deepObject form field is sent as an empty value, which the schema offers for clearing; dropping it reports a write that changed
    nothing.
  source: https://github.com/stripe/stripe-python/pull/1817
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      '/readers/r1':
        post:
          operationId: doIt
          requestBody:
            required: true
            content:
              'application/x-www-form-urlencoded':
                schema: {type: object, properties: {name: {type: string}, genres: {anyOf: [{type: array, items: {type: string}}, {type: string, enum: ['']}]}}}
                encoding: {genres: {style: deepObject, explode: true}}
          responses: {'200': {description: ok}}
  arguments:
    name: Ann
    genres: []
  expect:
    form:
    - [name, Ann]
    - [genres, '']

- id: several-body-parameters
  why: Two scalar body parameters are the fields of one JSON object. Keeping only the last loses a required input with no report.
  source: https://github.com/abelsilva/swaggerwcf/issues/113
  spec: |
    swagger: '2.0'
    info: {title: Library, version: '1'}
    paths:
      '/loans':
        post:
          operationId: doIt
          consumes: [application/json]
          parameters:
            - {name: book, in: body, required: true, schema: {type: integer}}
            - {name: renew, in: body, required: true, schema: {type: boolean}}
          responses: {'200': {description: ok}}
  arguments: {book: 7, renew: true}
  expect:
    json: {book: 7, renew: true}

- id: get-with-required-body-3.0
  why: The server needs the body that the spec marks as required; a tool with no inputs can never succeed.
  source: https://github.com/swagger-api/swagger-ui/issues/5388
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      '/readers/find':
        get:
          operationId: doIt
          requestBody:
            required: true
            content:
              'application/json':
                schema: {type: object, properties: {card: {type: string}}}
          responses: {'200': {description: ok}}
  arguments: {card: c1}
  expect:
    method: GET
    json: {card: c1}

- id: ndjson-body-from-a-list
  why: A list of records under an NDJSON media type is sent as one record per line, with a final newline.
  source: https://github.com/elastic/cli/issues/94
  spec: |
    openapi: 3.0.3
    info: {title: Library, version: '1'}
    paths:
      '/bulk':
        post:
          operationId: doIt
          requestBody:
            required: true
            content:
              'application/x-ndjson':
                schema: {type: array, items: {type: object}}
          responses: {'200': {description: ok}}
  arguments:
    body:
    - add: {id: 1}
    - {title: Sea}
  expect:
    headers: {content-type: application/x-ndjson}
    body: '{"add":{"id":1}}

      {"title":"Sea"}

      '

- id: patch-shares-the-row-schema
  why: PostgREST lists every NOT NULL column as required and reuses that for PATCH. Changing one column must not need invented values for the
    other columns.
  source: https://github.com/PostgREST/postgrest/pull/1148
  spec: |
    swagger: '2.0'
    info: {title: Library, version: '1'}
    paths:
      '/books':
        patch:
          operationId: doIt
          parameters:
            - {name: id, in: query, type: string}
            - {name: books, in: body, required: false, schema: {$ref: '#/definitions/books'}}
          responses: {'200': {description: ok}}
    definitions:
      books:
        type: object
        required: [id, title, added]
        properties:
          id: {type: integer, format: bigint}
          title: {type: string, format: text}
          added: {type: string, format: timestamp with time zone, default: now()}
          note: {type: string, format: text}
  arguments: {id_query: eq.7, note: worn}
  expect:
    query:
    - [id, eq.7]
    json: {note: worn}

- id: map-of-object-means-any
  why: springdoc writes Map<String,Object> as a map of type object, and the server accepts any value there.
  source: https://github.com/terrestris/shogun/pull/675
  spec: |
    openapi: 3.0.1
    info: {title: Library, version: '1'}
    paths:
      '/books':
        post:
          operationId: doIt
          requestBody:
            required: true
            content:
              'application/json':
                schema: {type: object, properties: {extras: {type: object, additionalProperties: {type: object}}}}
          responses: {'200': {description: ok}}
  arguments:
    extras: {signed: true, colour: red}
  expect:
    json:
      extras: {signed: true, colour: red}
