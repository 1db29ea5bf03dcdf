# `x-test-bodies` lists JSON request bodies that the imported skill must be able to send.
openapi: 3.2.0
info: {title: Events, version: "1"}
paths:
  /events:
    query:
      operationId: queryEvents
      requestBody:
        required: true
        content: {application/json: {$ref: "#/components/mediaTypes/Event"}}
      responses:
        "200":
          description: The events.
          content:
            application/jsonl: &events {itemSchema: &event {$ref: "#/components/schemas/Event"}}
            application/x-ndjson: *events
            application/json-seq: *events
    post:
      operationId: appendEvents
      requestBody: {required: true, content: {application/jsonl: *events}}
      responses: &empty {"204": {description: No content.}}
    put:
      operationId: replaceEvents
      requestBody:
        required: true
        content: {application/json-seq: {schema: {type: array, items: *event}}}
      responses: *empty
    additionalOperations:
      PURGE:
        operationId: purgeEvents
        parameters:
          - {name: before, in: query, required: true, schema: {type: string, format: date}}
          - {name: deep, in: query, style: deepObject, schema: *event}
          - {name: session, in: cookie, style: cookie, schema: {enum: [a%2Fb=]}}
          - {name: shards, in: cookie, style: cookie, schema: {type: array, items: {type: integer}}}
        responses: *empty
  /search/form:
    get:
      operationId: searchByForm
      parameters:
        - name: filter
          in: querystring
          content:
            application/x-www-form-urlencoded:
              schema:
                type: object
                properties:
                  text: {type: string}
                  levels: {type: array, items: {type: integer}}
                  like: *event
              encoding: {levels: {explode: false}}
      responses: *empty
  /search/json:
    get:
      operationId: searchByJson
      parameters:
        - name: filter
          in: querystring
          required: true
          content: {application/json: {schema: *event}}
      responses: *empty
  /search/text/{scope}:
    get:
      operationId: searchByText
      parameters:
        - {name: scope, in: path, required: true, allowReserved: true, schema: {type: string}}
        - {name: text, in: querystring, content: {text/plain: {schema: {type: string}}}}
      responses: *empty
  /subscriptions:
    post:
      operationId: subscribe
      requestBody:
        required: true
        content:
          application/json:
            schema:
              oneOf: [{$ref: "#/components/schemas/Email"}, {$ref: "#/components/schemas/Webhook"}]
              discriminator:
                propertyName: channel
                mapping: {email: "#/components/schemas/Email"}
                defaultMapping: "#/components/schemas/Webhook"
      x-test-bodies:
        - {channel: email, address: a@example.com}
        - {channel: chat, url: "https://example.com/a"}
        - {url: "https://example.com/a"}
      responses: *empty
components:
  mediaTypes:
    Event: {schema: *event}
  schemas:
    Event:
      type: object
      required: [name]
      properties: {name: {type: string}, level: {type: integer}}
    Email:
      type: object
      required: [channel, address]
      properties: {channel: {const: email}, address: {type: string, format: email}}
    Webhook:
      type: object
      required: [url]
      properties: {channel: {type: string, not: {const: email}}, url: {type: string, format: uri}}
