openapi: 3.1.0
info:
  title: nixie
  version: "1"
  license: { name: Apache-2.0, identifier: Apache-2.0 }
  description: >-
    What the console shows and does. Times are epoch milliseconds. Later versions may add fields to an answer.
    An unknown parameter or field in a request is refused. Every POST needs an operator's token, if there are tokens.
servers: [{ url: /api/v1 }]
security: [{ token: [] }, {}]

paths:
  /session:
    get:
      operationId: getSession
      summary: Who is asking, and what this process shows
      responses:
        "200": { description: The session, content: { application/json: { schema: { $ref: "#/components/schemas/Session" } } } }
        default: { $ref: "#/components/responses/Refusal" }
  /routes:
    get:
      operationId: listRoutes
      summary: Each route's status and flow, over all its instances
      responses:
        "200":
          description: About a second old. It comes within 6 s, also while Kafka does not answer.
          content:
            application/json:
              schema:
                type: object
                required: [at, problem, routes]
                properties:
                  at: { type: integer, description: When Kafka last answered }
                  problem: { $ref: "#/components/schemas/Text", description: It says that Kafka does not answer. }
                  routes: { type: array, items: { $ref: "#/components/schemas/Route" } }
        default: { $ref: "#/components/responses/Refusal" }
  /routes/{route}/plugins:
    parameters: [{ $ref: "#/components/parameters/route" }]
    get:
      operationId: getPlugins
      summary: The route's releases, and the versions on each instance
      responses:
        "200": { $ref: "#/components/responses/Plugins" }
        default: { $ref: "#/components/responses/Refusal" }
  /routes/{route}/promote:
    parameters: [{ $ref: "#/components/parameters/route" }]
    post:
      operationId: promote
      summary: Make the shadow or the canary live, with an hour's probation
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [release]
              properties:
                release: { type: string, description: It is refused if another has become the shadow or the canary. }
                canary: { type: number, minimum: 0.001, maximum: 100, description: Give it only this percentage of the keys. }
                reason: { type: string }
                revision: { $ref: "#/components/schemas/Revision" }
      responses:
        "200": { $ref: "#/components/responses/Plugins" }
        default: { $ref: "#/components/responses/Refusal" }
  /routes/{route}/rollback:
    parameters: [{ $ref: "#/components/parameters/route" }]
    post:
      operationId: rollBack
      summary: Withdraw a release
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [release]
              properties: { release: { type: string }, reason: { type: string }, revision: { $ref: "#/components/schemas/Revision" } }
      responses:
        "200": { $ref: "#/components/responses/Plugins" }
        default: { $ref: "#/components/responses/Refusal" }
  /routes/{route}/pause:
    parameters: [{ $ref: "#/components/parameters/route" }]
    post:
      operationId: pause
      summary: Stop the route's calls on every instance
      requestBody: { $ref: "#/components/requestBodies/Steering" }
      responses:
        "200": { $ref: "#/components/responses/Steered" }
        default: { $ref: "#/components/responses/Refusal" }
  /routes/{route}/resume:
    parameters: [{ $ref: "#/components/parameters/route" }]
    post:
      operationId: resume
      summary: End the route's pause, its flood hold and its hold for a broken deploy
      requestBody: { $ref: "#/components/requestBodies/Steering" }
      responses:
        "200": { $ref: "#/components/responses/Steered" }
        default: { $ref: "#/components/responses/Refusal" }
  /routes/{route}/waiting:
    parameters: [{ $ref: "#/components/parameters/route" }]
    get:
      operationId: listWaiting
      summary: The route's failing records, the oldest failure first
      parameters:
        - $ref: "#/components/parameters/size"
        - { name: key, in: query, schema: { $ref: "#/components/schemas/Texts" } }
      responses:
        "200":
          description: The first of them
          content:
            application/json:
              schema:
                type: object
                required: [total, items, omissions]
                properties:
                  total: { type: integer }
                  items: { type: array, items: { $ref: "#/components/schemas/FailingRecord" } }
                  omissions: { type: array, items: { type: string }, description: What is not known or is left out }
        default: { $ref: "#/components/responses/Refusal" }
  /routes/{route}/retry-now:
    parameters: [{ $ref: "#/components/parameters/route" }]
    post:
      operationId: retryNow
      summary: Make failing records due. It waits up to 20 s for the effect.
      requestBody: { $ref: "#/components/requestBodies/RetryCommand" }
      responses:
        "200": { $ref: "#/components/responses/RetryOutcome" }
        default: { $ref: "#/components/responses/Refusal" }
  /routes/{route}/give-up:
    parameters: [{ $ref: "#/components/parameters/route" }]
    post:
      operationId: giveUp
      summary: Dead-letter failing records, so that their followers run. It waits up to 20 s for the effect.
      requestBody: { $ref: "#/components/requestBodies/RetryCommand" }
      responses:
        "200": { $ref: "#/components/responses/RetryOutcome" }
        default: { $ref: "#/components/responses/Refusal" }
  /letters:
    get:
      operationId: listLetters
      summary: A page of dead letters, the newest first
      parameters:
        - $ref: "#/components/parameters/filter"
        - $ref: "#/components/parameters/size"
        - $ref: "#/components/parameters/before"
      responses:
        "200":
          description: The page
          content:
            application/json:
              schema:
                type: object
                required: [total, items, next]
                properties:
                  total: { type: integer, description: On all pages }
                  items: { type: array, items: { $ref: "#/components/schemas/Brief" } }
                  next: { type: [string, "null"], description: The `before` of the next page }
        default: { $ref: "#/components/responses/Refusal" }
  /letters/{id}:
    get:
      operationId: getLetter
      summary: One dead letter, as `nixie dlt show --json` prints it
      parameters: [{ name: id, in: path, required: true, schema: { type: string }, example: "orders.DLT:0:17" }]
      responses:
        "200": { description: The dead letter, content: { application/json: { schema: { $ref: "#/components/schemas/Letter" } } } }
        default: { $ref: "#/components/responses/Refusal" }
  /letters/{id}/reveal:
    post:
      operationId: revealLetter
      summary: One dead letter with nothing masked. It is audited first.
      parameters: [{ name: id, in: path, required: true, schema: { type: string } }]
      requestBody:
        required: true
        content: { application/json: { schema: { type: object, required: [reason], properties: { reason: { type: string } } } } }
      responses:
        "200": { description: The dead letter, content: { application/json: { schema: { $ref: "#/components/schemas/Letter" } } } }
        default: { $ref: "#/components/responses/Refusal" }
  /stats:
    get:
      operationId: getStats
      summary: Dead letters counted and clustered, as `nixie dlt stats --json` prints them
      parameters:
        - $ref: "#/components/parameters/filter"
        - name: by
          in: query
          description: error-type, class, partition, key, hour, plugin, schema, group or header:NAME
          schema: { type: string, default: error-type }
      responses:
        "200": { description: The counts, content: { application/json: { schema: { $ref: "#/components/schemas/Stats" } } } }
        default: { $ref: "#/components/responses/Refusal" }
  /audit:
    get:
      operationId: listEvents
      summary: A page of audit events, the newest first. The filter's `state` is `all` unless it is given.
      parameters:
        - $ref: "#/components/parameters/filter"
        - { name: batch, in: query, schema: { type: string } }
        - $ref: "#/components/parameters/size"
        - $ref: "#/components/parameters/before"
      responses:
        "200":
          description: The page
          content:
            application/json:
              schema:
                type: object
                required: [total, items, next]
                properties:
                  total: { type: integer }
                  items: { type: array, items: { $ref: "#/components/schemas/Event" } }
                  next: { type: [string, "null"] }
        default: { $ref: "#/components/responses/Refusal" }
  /dry-runs:
    post:
      operationId: dryRun
      summary: What a batch would do. It writes nothing, and calls no service.
      requestBody: { $ref: "#/components/requestBodies/Order" }
      responses:
        "200": { description: The findings, content: { application/json: { schema: { $ref: "#/components/schemas/DryRun" } } } }
        default: { $ref: "#/components/responses/Refusal" }
  /batches:
    post:
      operationId: startBatch
      summary: Redrive, discard or quarantine dead letters
      requestBody: { $ref: "#/components/requestBodies/Order" }
      responses:
        "202": { $ref: "#/components/responses/Batch" }
        default: { $ref: "#/components/responses/Refusal" }
  /batches/{batch}:
    parameters: [{ $ref: "#/components/parameters/batch" }]
    get:
      operationId: getBatch
      summary: The progress of one of the last 100 batches that this process has run
      responses:
        "200": { $ref: "#/components/responses/Batch" }
        default: { $ref: "#/components/responses/Refusal" }
  /batches/{batch}/results:
    parameters: [{ $ref: "#/components/parameters/batch" }]
    get:
      operationId: getBatchResults
      summary: How the records of a redrive have ended, whichever process has sent them
      responses:
        "200":
          description: The filter `redriven_by` finds those that came back.
          content:
            application/json:
              schema: { type: object, required: [redrives], properties: { redrives: { $ref: "#/components/schemas/Redrives" } } }
        default: { $ref: "#/components/responses/Refusal" }
  /batches/{batch}/stop:
    parameters: [{ $ref: "#/components/parameters/batch" }]
    post:
      operationId: stopBatch
      summary: Stop it after the dead letters in flight. Posting its request again with its `batch` resumes it.
      responses:
        "200": { $ref: "#/components/responses/Batch" }
        default: { $ref: "#/components/responses/Refusal" }

components:
  securitySchemes:
    token: { type: http, scheme: bearer, description: One of `admin.readers` or `admin.operators` }

  parameters:
    route: { name: route, in: path, required: true, schema: { type: string } }
    batch: { name: batch, in: path, required: true, schema: { type: string } }
    filter:
      name: filter
      in: query
      description: Each of its fields is a parameter, as in `?class=rejected&class=defect&since=2h`.
      style: form
      explode: true
      schema: { $ref: "#/components/schemas/Filter" }
    size: { name: size, in: query, schema: { type: integer, minimum: 1, maximum: 1000, default: 50 } }
    before: { name: before, in: query, description: The `next` of the page before, schema: { type: string } }

  requestBodies:
    Order: { required: true, content: { application/json: { schema: { $ref: "#/components/schemas/Order" } } } }
    Steering:
      required: true
      content:
        application/json:
          schema: { type: object, properties: { reason: { type: string }, revision: { $ref: "#/components/schemas/Revision" } } }
    RetryCommand:
      required: true
      content:
        application/json:
          schema:
            type: object
            required: [origins, reason]
            properties:
              origins: { type: array, minItems: 1, items: { type: string }, description: "Each as topic:partition:offset" }
              reason: { type: string }

  responses:
    Refusal:
      description: >-
        400 for a malformed request; 401 with no known token; 403 for a reader's POST, another site or a foreign Host;
        404; 409 if another batch or dry run is at work, or the state has changed; 413 for a body over 16 MiB;
        415 for one that is not JSON; 422 if the work has failed, as when a fix fails on a value; 503 while nixie
        starts, or if Kafka cannot be read.
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties: { error: { type: string, description: The cause and the fix } }
    Plugins: { description: The route's plugins, content: { application/json: { schema: { $ref: "#/components/schemas/Plugins" } } } }
    Batch: { description: The batch so far, content: { application/json: { schema: { $ref: "#/components/schemas/Batch" } } } }
    Steered:
      description: The order is on the control topic
      content:
        application/json:
          schema:
            type: object
            required: [route, paused]
            properties:
              route: { type: string }
              paused: { type: boolean }
              audit_problem: { $ref: "#/components/schemas/AuditProblem" }
    RetryOutcome:
      description: How many records have each result of `nixie retry`. The status is 409 if none was failing.
      content:
        application/json:
          schema:
            type: object
            required: [records, not_found, errors]
            properties:
              records: { type: integer }
              not_found: { type: integer, description: Those that were named and are not failing }
              due: { type: integer }
              dead_lettered: { type: integer }
              finished: { type: integer }
              pending: { type: integer }
              stored: { type: integer }
              unconfirmed: { type: integer }
              errors: { type: array, items: { type: string } }

  schemas:
    Text: { type: [string, "null"] }
    Whole: { type: [integer, "null"] }
    Texts: { type: [string, array], items: { type: string }, minItems: 1 }
    Base64: { type: string, contentEncoding: base64, description: "Stands for the field without `_base64`, if that is not UTF-8" }
    State: { type: string, enum: [open, uncertain, redriven, discarded, quarantined, skipped] }
    Revision: { type: string, description: An order that sends it back is refused if the state has changed since. }
    AuditProblem: { type: [string, "null"], description: Why an order that has taken effect is not in the audit }
    Level: { type: string, enum: [ok, warning, critical, unknown] }
    Role: { type: string, enum: [processor, classifier] }

    Session:
      type: object
      required: [version, name, may_act, has_token, routes, topics]
      properties:
        version: { type: string }
        name: { type: string, description: It goes into the audit. }
        may_act: { type: boolean }
        has_token: { type: boolean }
        running_batch: { $ref: "#/components/schemas/Text", description: The batch that is at work in this process }
        routes:
          type: array
          items: { type: object, properties: { name: { type: string }, has_retry_topic: { type: boolean } } }
        topics: { type: array, items: { type: string }, description: Those that take dead letters }

    Filter:
      type: object
      description: A dead letter must match every field, and any one value of a list. What is masked matches nothing.
      properties:
        id: { $ref: "#/components/schemas/Texts", description: "The dead letter's topic:partition:offset" }
        origin: { $ref: "#/components/schemas/Texts", description: The source record's }
        class: { $ref: "#/components/schemas/Texts" }
        error_type: { $ref: "#/components/schemas/Texts" }
        key: { $ref: "#/components/schemas/Texts" }
        message: { type: string, description: "A part of the message, or of its cluster" }
        trace_id: { type: string }
        search: { type: string, description: "A key, a header's value, an id, an origin, a batch, or a trace id or 8 digits of its start" }
        header: { $ref: "#/components/schemas/Texts", description: "NAME=VALUE. Each name must match, with any one of its values." }
        where: { type: string, description: A jq expression that is true of the value }
        cluster: { type: string, description: The `id` of a cluster in the stats }
        redriven_by: { type: string, description: The batch from which the record has come back }
        route: { type: string }
        topic: { type: string, description: The topic that the dead letter is on }
        group: { type: string }
        plugin: { type: string, description: The start of a digest }
        since: { type: string, description: "A time such as 2026-03-01T14:00Z, or an age such as 2h" }
        until: { type: string }
        state: { type: string, enum: [open, uncertain, redriven, discarded, quarantined, skipped, all], default: open }
        limit: { type: string, pattern: "^[0-9]+$", description: "At most so many, with the lowest source offsets" }

    Route:
      type: object
      description: What `nixie status --json` prints, with `owner`, `flow` and its problems
      required: [route, group, health, lag, instances, flow]
      properties:
        health:
          type: object
          required: [level, summary, reasons]
          properties:
            level: { $ref: "#/components/schemas/Level" }
            summary: { type: string }
            reasons:
              type: array
              description: The worst is first.
              items:
                type: object
                properties:
                  level: { $ref: "#/components/schemas/Level" }
                  problem: { type: string }
                  record: { $ref: "#/components/schemas/Text" }
                  cause: { type: string }
        revision: { $ref: "#/components/schemas/Revision", description: For a pause or a resume }
        concurrency: { type: integer }
        rate_limit: { type: [number, "null"] }
        route: { type: string }
        group: { type: string }
        owner: { $ref: "#/components/schemas/Text" }
        lag: { $ref: "#/components/schemas/Whole", description: "Null if a source is missing, or Kafka does not answer" }
        lag_behind_transactions: { $ref: "#/components/schemas/Whole", description: The part of it behind open transactions }
        waiting: { $ref: "#/components/schemas/Waiting" }
        paused:
          type: [object, "null"]
          properties: { at: { type: integer }, by: { type: string }, reason: { $ref: "#/components/schemas/Text" } }
        instances: { type: array, items: { $ref: "#/components/schemas/Instance" } }
        unassigned: { type: array, items: { $ref: "#/components/schemas/Lag" } }
        silent_members: { type: integer }
        shadow: { $ref: "#/components/schemas/Comparison" }
        problem: { $ref: "#/components/schemas/Text", description: Why no instance can report }
        troubles: { $ref: "#/components/schemas/Troubles", description: "What Kafka shows, whether or not an instance runs" }
        lag_problem: { $ref: "#/components/schemas/Text", description: "Why `flow` lacks the sources and retry topics, and each lag is null" }
        letters_problem: { $ref: "#/components/schemas/Text", description: Why `flow` lacks the topics that take dead letters }
        flow:
          type: array
          items:
            type: object
            required: [topic, kind]
            properties:
              topic: { type: string }
              kind: { type: string, enum: [source, retry, dead-letter, quarantine, compensation] }
              delay_ms: { $ref: "#/components/schemas/Whole", description: "A retry topic's delay. A record's own wait may differ." }
              written_rate: { type: [number, "null"], description: Offsets a second since the first request of the last 30 s }
              settled_rate: { type: [number, "null"], description: "Likewise, of the group's commits; on a retry topic, of the copies that no longer wait" }
              lag: { $ref: "#/components/schemas/Whole", description: "On a retry topic, the records that wait there" }
              open_letters: { $ref: "#/components/schemas/Whole" }
              oldest_letter_at: { $ref: "#/components/schemas/Whole" }
    Troubles:
      type: array
      items:
        type: object
        properties: { problem: { type: string }, record: { $ref: "#/components/schemas/Text" }, cause: { type: string } }
    Lag:
      type: object
      properties: { topic: { type: string }, partition: { type: integer }, lag: { type: integer } }
    Waiting:
      type: [object, "null"]
      description: The records that have failed and will be retried, with those behind them. Null while that is not known.
      required: [records, failing, oldest_failure_at]
      properties:
        records: { type: integer }
        failing: { $ref: "#/components/schemas/Whole", description: Those that have failed themselves. Only a running instance tells. }
        oldest_failure_at: { $ref: "#/components/schemas/Whole", description: The earliest first failure among them }
    FailingRecord:
      type: object
      description: A line of `nixie retry list --json`
      required: [route, location, retry_count, first_fail_ts, due_at, followers]
      properties:
        route: { type: string }
        consumer_group: { type: string }
        owner: { $ref: "#/components/schemas/Text" }
        original_topic: { $ref: "#/components/schemas/Text" }
        original_partition: { $ref: "#/components/schemas/Whole" }
        original_offset: { $ref: "#/components/schemas/Whole" }
        original_key: { $ref: "#/components/schemas/Text" }
        original_timestamp: { $ref: "#/components/schemas/Whole" }
        class: { $ref: "#/components/schemas/Text" }
        error_type: { $ref: "#/components/schemas/Text" }
        error_message: { $ref: "#/components/schemas/Text" }
        retry_count: { type: integer }
        first_fail_ts: { type: integer }
        due_at: { type: integer }
        followers: { $ref: "#/components/schemas/Whole" }
        in_place: { type: boolean }
        location: { type: string }
        trace_id: { $ref: "#/components/schemas/Text" }
        redrives: { $ref: "#/components/schemas/Whole" }
        processor: { $ref: "#/components/schemas/Text" }
        classifier: { $ref: "#/components/schemas/Text" }
        problem: { $ref: "#/components/schemas/Text", description: Why the record cannot be read }
    Instance:
      type: object
      required: [id, version, plugins, releases, refusals]
      properties:
        id: { type: string }
        version: { type: string }
        started_at: { type: integer }
        reported_at: { type: integer }
        lag: { $ref: "#/components/schemas/Whole" }
        partitions: { type: array, items: { $ref: "#/components/schemas/Lag" } }
        plugins:
          type: array
          items:
            type: object
            properties: { role: { $ref: "#/components/schemas/Role" }, stage: { type: string }, plugin: { type: string } }
        releases:
          type: object
          properties:
            processor: { $ref: "#/components/schemas/Text" }
            classifier: { $ref: "#/components/schemas/Text" }
            candidate: { $ref: "#/components/schemas/Text" }
            candidate_stage: { type: [object, "null"] }
        refusals: { type: object, additionalProperties: { type: string }, description: "Why a release does not run, by its id" }
        holds: { type: array, items: { type: string }, description: "Any of breaker, broken_deploy, flood and paused" }
        troubles: { $ref: "#/components/schemas/Troubles" }
        needs_restart: { type: array, items: { type: string }, description: The config's changed keys that wait for a restart }
        waiting: { $ref: "#/components/schemas/Waiting" }
        limits:
          type: [object, "null"]
          description: What the instance allows itself now, at or below the route's `concurrency` and `rate_limit`
          required: [concurrency, rate]
          properties:
            concurrency: { type: integer }
            rate: { type: [number, "null"], description: "Calls a second, or null for no limit" }
    Comparison:
      type: [object, "null"]
      description: A shadow against the live plugins
      properties:
        agreed: { type: integer }
        missed: { type: integer }
        not_compared: { type: integer, description: Attempts in which the shadow's HTTP call was denied; absent if there were none }
        disagreements:
          type: array
          items:
            type: object
            properties: { live: { type: string }, shadow: { type: string }, count: { type: integer }, example: { type: string } }

    Plugins:
      type: object
      required: [route, configured, releases, instances]
      properties:
        route: { type: string }
        problem: { $ref: "#/components/schemas/Text" }
        revision: { $ref: "#/components/schemas/Revision", description: For a promotion or a rollback }
        audit_problem: { $ref: "#/components/schemas/AuditProblem" }
        configured:
          type: array
          items:
            type: object
            properties: { role: { $ref: "#/components/schemas/Role" }, plugin: { type: string }, serves: { type: boolean } }
        instances: { type: array, items: { $ref: "#/components/schemas/Instance" } }
        releases:
          type: array
          description: What `nixie plugin list --json` prints, the newest first
          items:
            type: object
            required: [release, state, plugin]
            properties:
              route: { type: string }
              release: { type: string }
              state: { type: string, enum: [live, standby, shadow, canary, uploading, refused, ended] }
              roles: { type: array, items: { $ref: "#/components/schemas/Role" } }
              plugin: { type: string }
              size: { type: integer }
              at: { type: integer }
              by: { type: string }
              instances: { type: integer }
              percent: { type: [number, "null"] }
              probation_until: { $ref: "#/components/schemas/Whole" }
              cause: { $ref: "#/components/schemas/Text" }
              deployed:
                type: [object, "null"]
                description: Who deployed the release, why, and from which commit
                required: [by]
                properties: { by: { type: string }, reason: { type: string }, commit: { type: string } }
              refusals: { type: array, items: { type: string } }
              shadow: { $ref: "#/components/schemas/Comparison" }

    Brief:
      type: object
      description: A dead letter without its record. Each text is cut at 400 bytes.
      required: [id, state, original_key, error_type]
      properties:
        id: { type: string }
        state: { $ref: "#/components/schemas/State" }
        class: { $ref: "#/components/schemas/Text" }
        trace_id: { $ref: "#/components/schemas/Text" }
        route: { $ref: "#/components/schemas/Text" }
        parked_at: { $ref: "#/components/schemas/Whole" }
        redrives: { type: integer }
        original_key: { $ref: "#/components/schemas/Text" }
        error_type: { $ref: "#/components/schemas/Text" }
        error_message: { $ref: "#/components/schemas/Text" }
    Letter:
      type: object
      required: [id, state, format, headers, history]
      properties:
        id: { type: string }
        state: { $ref: "#/components/schemas/State" }
        class: { $ref: "#/components/schemas/Text" }
        trace_id: { $ref: "#/components/schemas/Text" }
        trace_url: { $ref: "#/components/schemas/Text" }
        route: { $ref: "#/components/schemas/Text" }
        format: { type: string }
        masked: { type: boolean, description: It is there if the route's `mask` applies to what is shown. }
        problem: { $ref: "#/components/schemas/Text", description: Why the original record cannot be had }
        parked_at: { $ref: "#/components/schemas/Whole" }
        redrives: { type: integer }
        owner: { $ref: "#/components/schemas/Text" }
        processor: { $ref: "#/components/schemas/Text" }
        classifier: { $ref: "#/components/schemas/Text" }
        original_topic: { $ref: "#/components/schemas/Text" }
        original_partition: { $ref: "#/components/schemas/Whole" }
        original_offset: { $ref: "#/components/schemas/Whole" }
        original_key: { $ref: "#/components/schemas/Text" }
        original_timestamp: { $ref: "#/components/schemas/Whole" }
        error_type: { $ref: "#/components/schemas/Text" }
        error_message: { $ref: "#/components/schemas/Text" }
        retry_count: { $ref: "#/components/schemas/Whole" }
        consumer_group: { $ref: "#/components/schemas/Text" }
        first_fail_ts: { $ref: "#/components/schemas/Whole" }
        stack: { $ref: "#/components/schemas/Text" }
        details: { description: The rest of the failure and the verdict }
        key: { $ref: "#/components/schemas/Text" }
        key_base64: { $ref: "#/components/schemas/Base64" }
        value: { $ref: "#/components/schemas/Text" }
        value_base64: { $ref: "#/components/schemas/Base64" }
        schema_id: { type: string, description: The id or GUID in the Schema Registry that the value names }
        key_json: { type: string, description: "The key as JSON, if it names a schema" }
        value_json: { type: string, description: "The value as JSON, if it names a schema" }
        schema_problem: { type: string, description: Why a value that names a schema has no JSON }
        headers:
          type: array
          items:
            type: object
            properties:
              name: { type: string }
              name_base64: { $ref: "#/components/schemas/Base64" }
              value: { $ref: "#/components/schemas/Text" }
              value_base64: { $ref: "#/components/schemas/Base64" }
        history:
          type: array
          description: Also of the record's earlier and later dead letters
          items: { $ref: "#/components/schemas/Event" }
    Stats:
      type: object
      required: [letters, states, groups, histogram]
      properties:
        letters: { type: integer }
        states: { type: object, additionalProperties: { type: integer } }
        by: { type: string }
        groups:
          type: array
          maxItems: 200
          items:
            type: object
            properties:
              value: { type: string }
              letters: { type: integer }
              sample_id: { type: string }
              clusters:
                type: array
                maxItems: 500
                items:
                  type: object
                  properties:
                    id: { $ref: "#/components/schemas/Text", description: For the filter `cluster` }
                    message: { type: string, description: "With `#` for each word that has a digit" }
                    letters: { type: integer }
                    sample_id: { type: string }
                    sample_message: { type: string }
        histogram:
          type: array
          maxItems: 72
          items: { type: object, properties: { from: { type: integer }, until: { type: integer }, letters: { type: integer } } }
        time_to_park_ms:
          type: [object, "null"]
          properties: { median: { type: integer }, p99: { type: integer }, max: { type: integer } }
        redrives: { $ref: "#/components/schemas/Redrives" }
    Redrives:
      type: [object, "null"]
      properties:
        redriven: { type: integer }
        parked_again: { type: integer }
        skipped: { type: integer, description: They have failed again and were skipped. }
        pending: { type: integer, description: "Not known to have run, or waiting to be retried" }
        success_rate: { type: [number, "null"], description: "Among those that are not pending; null if all are" }
    Event:
      type: object
      description: As it is on the audit topic. docs/letter-formats.md has all its fields.
      required: [version, action, at]
      additionalProperties: true
      properties:
        event_id: { type: string, description: "Its own place, except in a dead letter's history" }
        version: { type: integer }
        action: { type: string, enum: [redrive, discard, quarantine, skip, retry-now, give-up, pause, resume, deploy, promote, rollback, reveal] }
        step: { enum: [intent, done, undone, null] }
        at: { type: integer }
        operator: { $ref: "#/components/schemas/Text" }
        principal: { $ref: "#/components/schemas/Text" }
        reason: { $ref: "#/components/schemas/Text" }
        batch: { $ref: "#/components/schemas/Text" }
        id: { $ref: "#/components/schemas/Text", description: The dead letter }
        new_id: { $ref: "#/components/schemas/Text", description: Where it was sent }
        fix: { $ref: "#/components/schemas/Text" }
        value_json: { type: string, description: "In a dead letter's history, the value that was sent, if it names a schema" }

    Order:
      type: object
      required: [action, filter]
      properties:
        action: { type: string, enum: [redrive, discard, quarantine] }
        filter: { $ref: "#/components/schemas/Filter", description: "`{}` is every open dead letter." }
        to: { type: string, enum: [source, route], description: A redrive needs this or `to_topic`. }
        to_topic: { type: string, description: "For a redrive, or in place of the route's quarantine topic" }
        jq: { type: string, description: It fixes each JSON value. Its `env` is empty. }
        value: { type: string, description: The new value of the one dead letter that `filter.id` names }
        value_base64: { $ref: "#/components/schemas/Base64" }
        value_json: { type: string, description: "Like `value`, as JSON that is encoded under the dead letter's schema" }
        rate: { type: number, minimum: 0.01, description: Dead letters a second }
        max_redrives: { type: integer, default: 3, description: Leave out a record that has been redriven so often. }
        force: { type: boolean, description: Send to a topic that is or may be compacted. }
        keep_going: { type: boolean, description: Go on even if most of the records are parked again. }
        new_idempotency_keys: { type: boolean, description: For a service that replays the failures that it has stored. }
        unaudited: { type: boolean, description: Also send dead letters whose audit events may have expired. }
        reason: { type: string, description: Discarding and quarantining need one. }
        batch: { type: string, description: "A name for the audit. The same order with the same name repeats nothing, and does the rest." }
        snapshot: { $ref: "#/components/schemas/Snapshot" }
    Snapshot:
      type: object
      description: What a dry run has seen. A batch that is given it leaves out the dead letters that were parked since,
        and is refused if the others have changed.
      required: [at, ends, digest]
      properties:
        digest: { type: string }
        at: { type: integer }
        ends: { type: object, additionalProperties: { type: array, items: { type: integer } } }
    DryRun:
      type: object
      required: [batch, snapshot, letters, examples, warnings, obstacle]
      properties:
        batch: { type: string }
        snapshot: { $ref: "#/components/schemas/Snapshot" }
        letters: { type: integer }
        changed: { type: integer }
        would_succeed: { type: integer }
        would_fail: { type: integer }
        unknown: { type: integer }
        done_before: { type: integer }
        left_out: { type: integer }
        examples:
          type: array
          description: "Of a redrive, up to 20 for each predicted outcome, with the failures first; otherwise the first 20 dead letters"
          items: { anyOf: [{ $ref: "#/components/schemas/Preview" }, { $ref: "#/components/schemas/Brief" }] }
        warnings: { type: array, items: { $ref: "#/components/schemas/Warning" } }
        obstacle: { $ref: "#/components/schemas/Text", description: Why the batch would be refused }
    Preview:
      type: object
      required: [id, topic, changed, prediction]
      properties:
        id: { type: string }
        topic: { type: string }
        partition: { $ref: "#/components/schemas/Whole" }
        changed: { type: boolean }
        before: { $ref: "#/components/schemas/Text" }
        before_base64: { $ref: "#/components/schemas/Base64" }
        after: { $ref: "#/components/schemas/Text" }
        after_base64: { $ref: "#/components/schemas/Base64" }
        before_json: { type: string, description: "The old value as JSON, if it names a schema" }
        after_json: { type: string }
        prediction:
          type: object
          required: [outcome]
          properties:
            outcome: { type: string, enum: [succeeds, fails, unknown] }
            class: { type: string }
            error_type: { type: string }
            message: { type: string }
            cause: { type: string }
    Warning:
      type: object
      required: [code, problem, letters, examples]
      properties:
        code: { type: string }
        problem: { type: string }
        letters: { type: integer }
        examples: { type: array, items: { type: string } }
    Batch:
      type: object
      required: [batch, action, letters, reached, ended_at, outcome]
      properties:
        batch: { type: string }
        action: { type: string, enum: [redrive, discard, quarantine] }
        operator: { type: string }
        started_at: { type: integer }
        ended_at: { $ref: "#/components/schemas/Whole", description: Null while it runs }
        letters: { type: integer }
        reached: { type: integer, description: Those whose result is in the audit }
        warnings: { type: array, items: { $ref: "#/components/schemas/Warning" } }
        problem: { $ref: "#/components/schemas/Text", description: Why it could not begin }
        outcome:
          type: [object, "null"]
          description: The summary that the command prints with `--json`
          properties:
            batch: { type: string }
            done: { type: integer }
            done_before: { type: integer }
            taken: { type: integer }
            held_back: { type: integer }
            left_out: { type: integer }
            refused: { type: integer }
            uncertain: { type: integer }
            not_reached: { type: integer }
            parked_again: { type: integer }
            stopped: { $ref: "#/components/schemas/Text", description: Why it ended early }
