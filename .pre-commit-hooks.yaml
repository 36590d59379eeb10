- id: openapi-mcp-check
  name: openapi-mcp check
  description: Validates the spec, lints its tools and compares them with the lock file.
  entry: openapi-mcp check
  language: python
  files: \.(json|ya?ml)$
  pass_filenames: false
