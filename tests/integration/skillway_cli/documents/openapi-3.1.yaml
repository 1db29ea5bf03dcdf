# `x-test-bodies` lists JSON request bodies that the imported skill must be able to send.
openapi: 3.1.2
info: {title: Gallery, version: "1"}
paths:
  /images/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string, format: uuid}}
    put:
      operationId: uploadImage
      requestBody: {required: true, content: {image/png: {}}}
      responses: &empty {"204": {description: No content.}}
    post:
      operationId: uploadDocument
      requestBody:
        required: true
        content: {application/pdf: {schema: {contentMediaType: application/pdf}}}
      responses: *empty
    get:
      operationId: downloadImage
      parameters:
        - {name: width, in: query, schema: {type: [integer, "null"], exclusiveMinimum: 10}}
        - {name: since, in: query, schema: {type: string, format: date-time}}
        - name: size
          in: query
          schema: {anyOf: [{type: integer}, {type: array, items: {type: integer}}]}
        - {name: X-Crop, in: header, content: {application/json: {schema: &box {$ref: "#/components/schemas/Box"}}}}
      responses:
        "200": {description: An image., content: {image/png: {}, application/zip: {}}}
        "404": {description: No image., content: {application/json: {schema: {type: string}}}}
    head:
      operationId: checkImage
      responses: {"200": {description: The image exists.}}
    patch:
      operationId: patchImage
      requestBody:
        required: true
        content:
          application/json-patch+json:
            schema:
              type: array
              items:
                type: object
                required: [op, path]
                properties: {op: {enum: [add, remove]}, path: {type: string}, value: true}
      responses: *empty
  /albums:
    post:
      operationId: createAlbum
      requestBody:
        required: true
        content:
          multipart/form-data:
            schema:
              type: object
              required: [cover]
              properties:
                cover: {}
                pages: {type: array, items: {contentMediaType: image/jpeg}}
                icon: {type: string, contentEncoding: base64, contentMediaType: image/png}
                crops: {type: array, items: *box}
                frame: *box
                years: {type: array, items: {type: integer}}
            encoding:
              cover: {contentType: image/png}
              pages: {contentType: image/jpeg}
              frame: {contentType: application/vnd.gallery+json}
              years: {style: form, explode: false}
      responses:
        "202": {description: Accepted., content: {application/json: {schema: {type: integer}}}}
    put:
      operationId: importAlbum
      requestBody:
        required: true
        content:
          application/x-www-form-urlencoded:
            schema:
              type: object
              properties:
                title: {type: string}
                icon: {type: string, contentEncoding: base64, contentMediaType: image/png}
            encoding: {title: {contentType: application/json}}
      responses: *empty
  /shapes:
    post:
      operationId: createShape
      requestBody:
        required: true
        content:
          application/json; charset=utf-8: {schema: &shape {$ref: "#/components/schemas/Shape"}}
      x-test-bodies:
        - {kind: circle, radius: 2.5, note: null}
        - {kind: Line, ends: [1, end]}
      responses:
        "200": {description: The shape., content: {application/hal+json: {schema: *shape}}}
        "422":
          description: The invalid fields.
          content:
            application/json:
              schema:
                type: object
                required: [errors]
                properties:
                  errors:
                    type: array
                    items: {type: object, required: [title], properties: {title: {type: string}}}
components:
  schemas:
    Box:
      type: object
      required: [width]
      properties: {width: {type: integer}, unit: {const: px}}
    Shape:
      type: object
      required: [kind]
      properties: {kind: {type: string}, note: {type: [string, "null"]}}
      discriminator: {propertyName: kind, mapping: {circle: "#/components/schemas/Circle"}}
    Circle:
      allOf:
        - $ref: "#/components/schemas/Shape"
        - {required: [radius], properties: {radius: {type: number, exclusiveMinimum: 0}}}
    Line:
      allOf:
        - $ref: "#/components/schemas/Shape"
        - properties:
            ends: {type: array, prefixItems: [{type: integer}, {type: string}], items: false}
