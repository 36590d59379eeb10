openapi: 3.1.0
info:
  title: Demo
  version: "1"
  description: A to-do list, a week calendar, a clock, a calculator and sample weather. State is kept in memory.
servers:
  - url: http://127.0.0.1:8765
security:
  - apiKey: []
tags:
  - {name: todos, description: Things to do.}
  - {name: calendar, description: This week's events and focus.}
  - {name: tools, description: A clock and a calculator.}
  - {name: weather, description: "Sample data, not a forecast."}
paths:
  /todos:
    get:
      operationId: listTodos
      summary: List to-dos
      tags: [todos]
      parameters:
        - {name: done, in: query, description: "Only finished ones, or only open ones.", schema: {type: boolean}}
      responses:
        "200":
          description: The to-dos, oldest first.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Todo"}}
    post:
      operationId: addTodo
      summary: Add a to-do
      tags: [todos]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf: [{$ref: "#/components/schemas/Todo"}, {required: [title]}]
      responses:
        "201": {$ref: "#/components/responses/Todo"}
  /todos/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: integer}}
    patch:
      operationId: updateTodo
      summary: Change a to-do, or mark it done
      tags: [todos]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Todo"}
      responses:
        "200": {$ref: "#/components/responses/Todo"}
    delete:
      operationId: deleteTodo
      summary: Delete a to-do
      tags: [todos]
      responses:
        "204": {description: It is gone.}
  /week/events:
    get:
      operationId: listEvents
      summary: List this week's events
      tags: [calendar]
      parameters:
        - {name: day, in: query, schema: {$ref: "#/components/schemas/Day"}}
      responses:
        "200":
          description: The events, in order of time.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Event"}}
    post:
      operationId: addEvent
      summary: Add an event to this week
      description: A slot that is already taken is refused.
      tags: [calendar]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Event"}
      responses:
        "201":
          description: The event.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Event"}
  /week/focus:
    get:
      operationId: getFocus
      summary: This week's focus
      description: The open to-dos of the highest priority, and the days with no events.
      tags: [calendar]
      responses:
        "200":
          description: The focus.
          content:
            application/json:
              schema:
                type: object
                properties:
                  focus: {type: array, items: {type: string}}
                  free_days: {type: array, items: {$ref: "#/components/schemas/Day"}}
  /time:
    get:
      operationId: getTime
      summary: Get the current time in a zone
      tags: [tools]
      parameters:
        - name: zone
          in: query
          description: An IANA time zone, such as Asia/Tokyo.
          schema: {type: string, default: UTC}
      responses:
        "200":
          description: The time.
          content:
            application/json:
              schema:
                type: object
                properties:
                  zone: {type: string}
                  time: {type: string, format: date-time}
                  day: {$ref: "#/components/schemas/Day"}
  /calculate:
    post:
      operationId: calculate
      summary: Add, subtract, multiply or divide two numbers
      tags: [tools]
      x-mcp: {read: true}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [operation, a, b]
              properties:
                operation: {type: string, enum: [add, subtract, multiply, divide]}
                a: {type: number}
                b: {type: number}
      responses:
        "200":
          description: The result.
          content:
            application/json:
              schema: {type: object, properties: {result: {type: number}}}
        "422": {description: The result is not a number.}
  /weather/{city}:
    get:
      operationId: getWeather
      summary: Get a city's weather and air quality
      description: This is sample data, not a forecast.
      tags: [weather]
      parameters:
        - name: city
          in: path
          required: true
          description: Berlin, Lagos, New York, São Paulo or Tokyo.
          schema: {type: string}
      responses:
        "200":
          description: The weather.
          content:
            application/json:
              schema:
                type: object
                properties:
                  city: {type: string}
                  celsius: {type: number}
                  sky: {type: string}
                  air_quality: {type: object, properties: {index: {type: integer}, level: {type: string}}}
                  note: {type: string}
components:
  securitySchemes:
    apiKey: {type: apiKey, in: header, name: X-Api-Key}
  responses:
    Todo:
      description: The to-do.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Todo"}
  schemas:
    Day:
      type: string
      enum: [monday, tuesday, wednesday, thursday, friday, saturday, sunday]
    Todo:
      type: object
      properties:
        id: {type: integer, readOnly: true}
        title: {type: string, minLength: 1}
        priority: {type: string, enum: [low, normal, high]}
        done: {type: boolean}
    Event:
      type: object
      required: [title, day, time]
      properties:
        id: {type: integer, readOnly: true}
        title: {type: string, minLength: 1}
        day: {$ref: "#/components/schemas/Day"}
        time: {type: string, pattern: "^([01][0-9]|2[0-3]):[0-5][0-9]$", description: "The start, such as 14:30."}
