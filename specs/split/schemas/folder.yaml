type: object
required: [name]
properties:
  name: {type: string}
  notes: {type: array, items: {$ref: note.yaml}}
  folders: {type: array, items: {$ref: folder.yaml}}
