# Copy this file to openapi-mcp.yaml, or generate one with `openapi-mcp init SPEC`. docs/config.md lists every setting.
# yaml-language-server: $schema=docs/config.schema.json
version: 1

apis:
  library:
    spec: specs/library-swagger2.yaml # a URL, or a path relative to this file
    base_url: ${LIBRARY_URL:-http://127.0.0.1:8080/v1} # replaces the spec's server URLs
    auth: ${LIBRARY_KEY} # sent as each operation's `security` specifies
    headers:
      X-Client: assistant
    exclude: ["tag:covers"] # patterns: a tool's name, tag:NAME or "GET /path/*"
    rate_limit: 10/second
    tools:
      list_books:
        select: "[].{id: id, title: title}" # the default JMESPath expression for calls without _select
        resource: true
      add_book:
        description: Add a book to the catalogue. Look first whether it is there.
        pin: {genres: [suggested]} # a fixed argument that the model can neither see nor set

mode: auto # one tool per operation, or search mode above 100 operations
confirm: destructive # the user confirms each destructive call, such as a DELETE

prompts:
  recommend:
    description: Recommend a book
    arguments:
      mood: {description: What you feel like., enum: [light, serious]}
    template: Use list_books to find me something {{ mood }} to read.

server:
  transport: stdio # or http, for a team: see docs/deployment.md

check:
  fail_on: warning

test: # for `openapi-mcp test`: see docs/testing.md
  min_coverage: 70 # the percentage of the reads that must be tested
  searches:
    - {query: add a book, route: POST /books}
