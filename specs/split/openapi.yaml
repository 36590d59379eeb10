openapi: 3.1.0
info: {title: Notes, version: "1", description: Folders of notes. An example split over several files.}
servers:
  - url: https://{region}.notes.example.com
    variables:
      region: {default: eu, enum: [eu, us]}
paths:
  /folders: {$ref: paths/folders.yaml}
