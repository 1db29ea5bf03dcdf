# `x-test-bodies` lists JSON request bodies that the imported skill must be able to send.
openapi: 3.0.4
info: {title: Fleet, version: "1"}
paths:
  /simple/{text}/{list}/{map}/{exploded}:
    get:
      operationId: getSimple
      parameters:
        - {name: text, in: path, required: true, schema: {type: string}}
        - {name: list, in: path, required: true, schema: &list {type: array, items: {type: string}}}
        - {name: map, in: path, required: true, schema: &point {$ref: "#/components/schemas/Point"}}
        - {name: exploded, in: path, required: true, explode: true, schema: *point}
        - {name: X-Text, in: header, schema: {type: string}}
        - {name: X-List, in: header, schema: *list}
        - {name: X-Map, in: header, schema: *point}
        - {name: X-Exploded, in: header, explode: true, schema: *point}
      responses: &empty {"204": {description: No content.}}
  /label/{text}/{list}/{map}/{explodedList}/{explodedMap}:
    get:
      operationId: getLabel
      parameters:
        - {name: text, in: path, required: true, style: label, schema: {type: string}}
        - {name: list, in: path, required: true, style: label, schema: *list}
        - {name: map, in: path, required: true, style: label, schema: *point}
        - {name: explodedList, in: path, required: true, style: label, explode: true, schema: *list}
        - {name: explodedMap, in: path, required: true, style: label, explode: true, schema: *point}
      responses: *empty
  /matrix/{text}/{list}/{map}/{items}/{fields}:
    get:
      operationId: getMatrix
      parameters:
        - {name: text, in: path, required: true, style: matrix, schema: {type: string}}
        - {name: list, in: path, required: true, style: matrix, schema: *list}
        - {name: map, in: path, required: true, style: matrix, schema: *point}
        - {name: items, in: path, required: true, style: matrix, explode: true, schema: *list}
        - {name: fields, in: path, required: true, style: matrix, explode: true, schema: *point}
      responses: *empty
  /query:
    get:
      operationId: getQuery
      parameters:
        - {name: $top, in: query, required: true, schema: {type: integer}}
        - {name: ratio, in: query, schema: {type: number, nullable: true}}
        - {name: reserved, in: query, allowReserved: true, schema: {type: string}}
        - {name: list, in: query, explode: false, schema: *list}
        - {name: map, in: query, explode: false, schema: *point}
        - {name: "explodedList[]", in: query, schema: *list}
        - {name: explodedMap, in: query, schema: *point}
        - {name: spaces, in: query, style: spaceDelimited, explode: false, schema: *list}
        - {name: pipes, in: query, style: pipeDelimited, explode: false, schema: *list}
        - {name: deep, in: query, style: deepObject, explode: true, schema: *point}
        - {name: json, in: query, content: {application/json: {schema: *point}}}
        - {name: plain, in: query, content: {text/plain: {schema: {type: string}}}}
        - {name: theme, in: cookie, schema: {type: string}}
        - {name: flags, in: cookie, explode: false, schema: *list}
      responses:
        "200":
          description: A report.
          content:
            application/json: {schema: *point}
            text/csv: {schema: {type: string}}
            text/plain; charset=iso-8859-1: {schema: {type: string}}
            application/x-ndjson: {schema: *point}
            application/xml: {schema: *point}
        4XX:
          description: The messages of each field.
          content:
            application/json:
              schema: {type: object, required: [name], properties: {name: *list}}
            text/plain: {schema: {type: string}}
        "503":
          description: An outage.
          content:
            application/problem+json:
              schema: {type: object, required: [detail], properties: {detail: {type: string}}}
  /vehicles:
    post:
      operationId: createVehicle
      requestBody:
        required: true
        content: {application/json: {schema: &vehicle {$ref: "#/components/schemas/Vehicle"}}}
      x-test-bodies:
        - {kind: truck, plate: T-1, axles: 3}
        - {kind: Bicycle, plate: B-1, gears: 21}
      responses:
        "201": {description: Created., content: {application/json: {schema: *vehicle}}}
  /vehicles/{plate}:
    parameters:
      - {name: plate, in: path, required: true, schema: {type: string}}
    put:
      operationId: replaceVehicle
      requestBody:
        required: true
        content:
          application/xml: {schema: *point}
          application/vnd.fleet+json:
            schema:
              type: object
              required: [plate]
              properties: {plate: {type: string}, note: {type: string, nullable: true}}
      responses: *empty
    patch:
      operationId: patchVehicle
      requestBody:
        required: true
        content:
          application/json-patch+json: {schema: *point}
          application/merge-patch+json: {schema: *point}
      responses: *empty
  /forms:
    post:
      operationId: submitForm
      requestBody:
        required: true
        content:
          application/x-www-form-urlencoded:
            schema:
              type: object
              required: [text]
              properties:
                {text: {type: string}, flag: {type: boolean}, list: *list, commas: *list,
                 spaces: *list, json: *point, deep: *point, exploded: *point}
            encoding:
              commas: {style: form, explode: false}
              spaces: {style: spaceDelimited, explode: false}
              deep: {style: deepObject, explode: true}
              exploded: {style: form, explode: true}
      responses: *empty
  /photos:
    post:
      operationId: uploadPhoto
      requestBody:
        required: true
        content:
          multipart/form-data:
            schema:
              type: object
              required: [photo]
              properties:
                photo: &file {type: string, format: binary}
                attachments: {type: array, items: *file}
                checksum: {type: string, format: byte}
                caption: {type: string}
                width: {type: integer}
                tags: *list
                position: *point
            encoding:
              photo: {contentType: "image/png, image/jpeg"}
              caption: {contentType: text/markdown}
      responses: *empty
    put:
      operationId: replacePhoto
      requestBody: {required: true, content: {image/*: {schema: *file}}}
      responses: *empty
    get:
      operationId: downloadPhoto
      responses:
        "200":
          description: A file.
          content:
            image/jpeg: {schema: *file}
            audio/mpeg: {schema: *file}
            application/octet-stream: {schema: *file}
  /notes:
    post:
      operationId: createNote
      requestBody: {required: true, content: {text/plain: {schema: {type: string}}}}
      responses: *empty
components:
  schemas:
    Point:
      type: object
      required: [x]
      properties: {x: {type: integer}, name: {type: string}}
    Stored:
      type: object
      properties: {id: {type: integer, readOnly: true}}
    Registered:
      allOf:
        - $ref: "#/components/schemas/Stored"
        - {type: object, required: [plate], properties: {plate: {type: string}}}
    Vehicle:
      oneOf: [{$ref: "#/components/schemas/Truck"}, {$ref: "#/components/schemas/Bicycle"}]
      discriminator: {propertyName: kind, mapping: {truck: "#/components/schemas/Truck"}}
    Truck:
      allOf:
        - $ref: "#/components/schemas/Registered"
        - type: object
          required: [kind, axles]
          properties: {kind: {type: string}, axles: {type: integer}}
    Bicycle:
      allOf:
        - $ref: "#/components/schemas/Registered"
        - type: object
          required: [kind, gears]
          properties: {kind: {type: string}, gears: {type: integer}}
