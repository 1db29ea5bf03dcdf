# `x-test-bodies` lists JSON request bodies that the imported skill must be able to send.
swagger: "2.0"
info: {title: Warehouse, version: "1"}
consumes: [application/json]
produces: [application/json]
paths:
  /crates/{ids}:
    parameters:
      - {name: ids, in: path, required: true, type: array, items: {type: integer}}
      - {name: count, in: query, type: string}
    get:
      operationId: listCrates
      parameters:
        - {name: count, in: query, type: integer, minimum: 3, exclusiveMinimum: true}
        - {name: csv, in: query, type: array, items: {type: string}}
        - {name: ssv, in: query, type: array, items: {type: string}, collectionFormat: ssv}
        - {name: pipes, in: query, type: array, items: {type: number}, collectionFormat: pipes}
        - {name: multi, in: query, type: array, items: {type: string}, collectionFormat: multi}
        - {name: "filter[open]", in: query, type: boolean, required: true}
        - {name: X-Zones, in: header, type: array, items: {type: integer}}
      responses:
        "200":
          description: The crates.
          schema: {type: array, items: {$ref: "#/definitions/Crate"}}
        "403": {description: A refusal., schema: {type: string}}
        default: {description: An error., schema: {$ref: "#/definitions/Error"}}
    delete:
      operationId: deleteCrates
      parameters:
        - name: options
          in: body
          required: true
          schema: {type: object, properties: {count: {type: integer}, force: {type: boolean}}}
      responses:
        "204": {description: Deleted.}
        "409": {description: A conflict., schema: {$ref: "#/definitions/Error"}}
  /crates:
    post:
      operationId: createCrate
      parameters:
        - {name: crate, in: body, required: true, schema: {$ref: "#/definitions/Crate"}}
      x-test-bodies:
        - {kind: ColdCrate, label: fish, celsius: -18}
        - {kind: FragileCrate, label: glass, padding: foam}
      responses:
        "201": {description: Created., schema: {$ref: "#/definitions/Crate"}}
    put:
      operationId: replaceCrates
      parameters:
        - {name: labels, in: body, required: true, schema: {type: array, items: {type: string}}}
      responses:
        "202": {description: Accepted.}
  /orders:
    post:
      operationId: submitOrder
      consumes: [application/x-www-form-urlencoded]
      produces: [text/plain]
      parameters:
        - {name: note, in: formData, type: string, required: true}
        - {name: urgent, in: formData, type: boolean}
        - {name: csv, in: formData, type: array, items: {type: string}}
        - {name: pipes, in: formData, type: array, items: {type: string}, collectionFormat: pipes}
        - {name: multi, in: formData, type: array, items: {type: integer}, collectionFormat: multi}
      responses:
        "200": {description: A receipt., schema: {type: string}}
  /scans:
    post:
      operationId: uploadScan
      consumes: [multipart/form-data]
      produces: [image/png, application/pdf]
      parameters:
        - {name: scan, in: formData, type: file, required: true}
        - {name: page, in: formData, type: integer}
        - {name: csv, in: formData, type: array, items: {type: string}, collectionFormat: csv}
        - {name: multi, in: formData, type: array, items: {type: string}, collectionFormat: multi}
      responses:
        "200": {description: A preview., schema: {type: file}}
    put:
      operationId: replaceScan
      consumes: [application/octet-stream]
      parameters:
        - {name: scan, in: body, required: true, schema: {type: string, format: binary}}
      responses:
        "200": {description: Replaced.}
definitions:
  Crate:
    type: object
    discriminator: kind
    required: [kind, label]
    properties:
      id: {type: integer, readOnly: true}
      kind: {type: string}
      label: {type: string}
  ColdCrate:
    allOf:
      - $ref: "#/definitions/Crate"
      - {type: object, required: [celsius], properties: {celsius: {type: integer, maximum: 8}}}
  FragileCrate:
    allOf:
      - $ref: "#/definitions/Crate"
      - {type: object, properties: {padding: {type: string, enum: [foam, straw]}}}
  Error:
    type: object
    required: [code, message]
    properties: {code: {type: integer}, message: {type: string}}
