openapi: 3.0.3
info:
  title: allocd
  version: "1"
  description: |
    Leases state directories on a node's disks to the slots of stream jobs.

    A holder asks for a lease, takes an fcntl write lock on `lock_path`, heartbeats, and only then
    touches files. Every request may be repeated. Bodies are at most 64 KiB, and unknown fields
    and query parameters are refused. Later releases may add fields to answers.
security:
  - {}
  - token: []
paths:
  /v1/leases:
    post:
      operationId: grant
      summary: Ask for an owner's lease
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Request"}
      responses:
        "201": {$ref: "#/components/responses/Lease"}
        "200": {$ref: "#/components/responses/Lease"}
        default: {$ref: "#/components/responses/Problem"}
    get:
      operationId: listLeases
      summary: List leases, by job, operator and slot
      parameters:
        - {name: job, in: query, description: Only this job's., schema: {type: string}}
        - {name: disk, in: query, description: Only those with a directory on the disk with this id., schema: {type: string}}
        - {name: search, in: query, description: "Only those with this text, in any case, in a name, an id or a path.", schema: {type: string}}
        - {name: unused, in: query, description: "Only those that nobody uses, stale copies too, the oldest first.", schema: {type: boolean}}
        - {name: limit, in: query, description: Only the first so many., schema: {type: integer, minimum: 0}}
        - name: hottest
          in: query
          description: Only this many, those that report the most IO (on `disk`, if given), hottest first.
          schema: {type: integer, minimum: 0}
      responses:
        "200":
          description: The leases.
          content:
            application/json:
              schema:
                type: object
                required: [leases]
                properties:
                  leases: {type: array, items: {$ref: "#/components/schemas/Lease"}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/leases/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: getLease
      summary: Get one lease
      responses:
        "200": {$ref: "#/components/responses/Lease"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: release
      summary: End a lease
      description: Answers at once. The directory is removed when its lock is free and its disk is there.
      parameters:
        - $ref: "#/components/parameters/epoch"
        - name: keep
          in: query
          description: Leave the directory for the owner's next request. If it is restorable, it goes after the grace period.
          schema: {type: boolean}
        - {name: force, in: query, description: "Override whoever holds the lease, in place of giving an epoch.", schema: {type: boolean}}
        - {name: unused_since, in: query, description: "Refuse a lease that is in use, or has been since this time.", schema: {type: string, format: date-time}}
      responses:
        "204": {description: "Done, durably."}
        default: {$ref: "#/components/responses/Problem"}
  /v1/leases/{id}/heartbeat:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: heartbeat
      summary: Renew a lease, report its IO and get current advice
      parameters: [{$ref: "#/components/parameters/epoch"}]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                dirs: {type: array, items: {$ref: "#/components/schemas/DirIO"}}
                restorable: {type: boolean, description: Changes what the request said.}
      responses:
        "200": {$ref: "#/components/responses/Lease"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/disks:
    get:
      operationId: listDisks
      summary: List the disks, in the order of the configuration
      responses:
        "200":
          description: The disks.
          content:
            application/json:
              schema:
                type: object
                required: [disks]
                properties:
                  disks: {type: array, items: {$ref: "#/components/schemas/Disk"}}
                  dropped: {type: array, description: "Disks that have left the configuration, and that leases still need.", items: {$ref: "#/components/schemas/Disk"}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/disks/{id}/cordon:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: cordon
      summary: Keep new leases and files off a disk (operator)
      responses: &disk
        "200": {$ref: "#/components/responses/Disk"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/disks/{id}/uncordon:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: uncordon
      summary: Undo a cordon or a drain (operator)
      responses: *disk
  /v1/disks/{id}/drain:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: drain
      summary: Cordon a disk and move everything off it (operator)
      parameters:
        - {name: evict, in: query, description: "Tell the running holders that cannot leave the disk, as those of single leases, to stop, so that their leases can be moved too.", schema: {type: boolean}}
      responses: *disk
  /v1/disks/{id}/adopt:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: adopt
      summary: Accept what is mounted in place of a missing or foreign disk (operator)
      responses: *disk
  /v1/disks/{id}/calibrate:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: calibrate
      summary: Measure a disk's capacity on a scratch file (operator)
      parameters:
        - {name: duration, in: query, description: From 1s to 1m., schema: {type: string, default: 6s}}
      responses: *disk
  /v1/status:
    get:
      operationId: getStatus
      summary: Describe the daemon
      responses:
        "200":
          description: The daemon.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Status"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/nodes:
    get:
      operationId: listNodes
      summary: List the daemons that are registered in ZooKeeper, those that need a look first
      parameters:
        - {name: limit, in: query, description: Only the first so many., schema: {type: integer, minimum: 0}}
      responses:
        "200":
          description: The nodes.
          content:
            application/json:
              schema:
                type: object
                required: [nodes]
                properties:
                  nodes: {type: array, items: {$ref: "#/components/schemas/Node"}}
                  total: {type: integer}
        default: {$ref: "#/components/responses/Problem"}
  /v1/history:
    get:
      operationId: getHistory
      summary: The disks' load over the last five minutes, every two seconds
      responses:
        "200":
          description: The samples, oldest first.
          content:
            application/json:
              schema:
                type: object
                required: [samples]
                properties:
                  samples: {type: array, items: {$ref: "#/components/schemas/Sample"}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/openapi.yaml:
    get:
      operationId: getOpenAPI
      summary: This description
      security: []
      responses:
        "200": {description: This description., content: {application/yaml: {}}}
  /healthz:
    get:
      operationId: healthy
      summary: Whether the daemon answers
      security: []
      responses:
        "200": {$ref: "#/components/responses/OK"}
  /readyz:
    get:
      operationId: ready
      summary: Whether a new lease could be granted
      security: []
      responses:
        "200": {$ref: "#/components/responses/OK"}
        "503": {$ref: "#/components/responses/Problem"}
  /metrics:
    get:
      operationId: getMetrics
      summary: Prometheus metrics
      responses:
        "200": {description: The metrics., content: {text/plain: {}}}
        default: {$ref: "#/components/responses/Problem"}
  /:
    get:
      operationId: getPage
      summary: The status page
      security: []
      responses:
        "200": {description: The page., content: {text/html: {}}}
  /assets/{file}:
    get:
      operationId: getAsset
      summary: A file of the status page
      security: []
      parameters: [{name: file, in: path, required: true, schema: {type: string}}]
      responses:
        "200": {description: The file.}
        "404": {description: There is no such file.}
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}}
    epoch:
      name: epoch
      in: query
      description: The holder's epoch. If the lease is at another, the answer is 409 and nothing changes. It is needed once the lease has had a second holder.
      schema: {type: integer, minimum: 0}
  responses:
    Lease:
      description: The lease. The status is 201 if it is new.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Lease"}
    Disk:
      description: The disk.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Disk"}
    OK:
      description: All is well.
      content:
        application/json:
          schema: {type: object, required: [status], properties: {status: {type: string}}}
    Problem:
      description: A refusal. One with status 503 may succeed later.
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
  schemas:
    Request:
      type: object
      additionalProperties: false
      required: [job, operator, slot]
      properties:
        job: {type: string, minLength: 1, maxLength: 1024, description: "Any text, up to 1,024 bytes."}
        operator: {type: string, minLength: 1, maxLength: 1024, description: "Any text, up to 1,024 bytes."}
        slot: {type: integer, minimum: 0, maximum: 2147483647}
        scope: {type: string, maxLength: 256, description: "Sets apart owners that have the same names, such as one job's in two clusters."}
        holder: {type: string, maxLength: 256, description: A nonce of the asking process. A new one raises the epoch.}
        restorable: {type: boolean, description: "The holder can rebuild the contents, so timers may give them up."}
        relocate: {type: boolean, description: Take a fresh directory at once if the owner's disk is away. It implies `restorable`.}
        mounted_at: {type: string, maxLength: 1024, description: "Where the caller mounts the directory for another program. The lease is then its user's alone, and neither expires nor moves."}
        expected_bytes: {type: integer, minimum: 0, description: A new lease goes only where it has this much room.}
        placement: {$ref: "#/components/schemas/Placement"}
        labels:
          type: array
          maxItems: 16
          description: A new lease goes only to disks that carry all of these.
          items: {type: string, minLength: 1, maxLength: 64}
        job_name: {type: string, maxLength: 1024, description: Shown in place of `job`.}
        operator_name: {type: string, maxLength: 1024, description: Shown in place of `operator`.}
    Placement: {type: string, enum: [single, spread, mirror], default: single}
    Lease:
      type: object
      required: [id, job, operator, slot, placement, path, disk, lock_path, epoch, fresh, state, policy, reason, expires_at, heartbeat_ms, dirs]
      properties:
        id: {type: string, description: Never reused.}
        job: {type: string}
        operator: {type: string}
        slot: {type: integer}
        job_name: {type: string}
        operator_name: {type: string}
        placement: {$ref: "#/components/schemas/Placement"}
        path: {type: string, description: "The directory: absolute, existing, and empty when new."}
        disk: {type: string, description: The id of the disk that `path` is on.}
        lock_path: {type: string, description: The file to lock. It lies outside `path`.}
        epoch: {type: integer, minimum: 1}
        fresh: {type: boolean, description: "The directory was empty when it was asked for, so restore from a checkpoint."}
        state: {type: string, enum: [active, kept, expired, stale]}
        restorable: {type: boolean}
        mounted_at: {type: string, description: As in its request.}
        user: {type: integer, description: "The id of the user who made it, if that is known."}
        size_bytes: {type: integer, description: "The space that its directories take, if that is known."}
        unused_since: {type: string, format: date-time, description: Absent while it is in use.}
        policy: {type: string}
        reason: {type: string, description: "Why it got its disk, for people."}
        expires_at: {type: string, format: date-time}
        heartbeat_ms: {type: integer, minimum: 1, description: How often to heartbeat.}
        io: {$ref: "#/components/schemas/Rate"}
        dirs:
          type: array
          minItems: 1
          description: One, unless it is spread or mirrored. The first is `path`. The list may change with any heartbeat.
          items: {$ref: "#/components/schemas/Dir"}
    Dir:
      type: object
      required: [disk, path, lock_path, state, weight, free_bytes]
      properties:
        disk: {type: string}
        path: {type: string, description: Empty if it is not known where a missing disk belongs.}
        lock_path: {type: string, description: "The holder of a mirror must lock this as well, since its home may change."}
        state: {$ref: "#/components/schemas/DiskState"}
        weight: {type: number, description: The share of the store's IO that it should take. Zero means no new files.}
        share: {type: number, description: "Keeps a spread store on as few disks as its load needs. If any directory has one, the shares take the place of the weights."}
        utilization: {type: number, description: "The disk's IO as a fraction of its capacity. Like the other figures, it is absent if unknown."}
        latency_ms: {type: number}
        free_bytes: {type: integer}
        io: {$ref: "#/components/schemas/Rate"}
        stored_bytes: {type: integer}
    DirIO:
      type: object
      additionalProperties: false
      description: A holder's report on one directory. Operations and bytes count up from its start; what is stored and pinned does not.
      properties:
        disk: {type: string}
        read_ops: {type: integer, minimum: 0}
        write_ops: {type: integer, minimum: 0}
        read_bytes: {type: integer, minimum: 0}
        read_micros: {type: integer, minimum: 0, description: "The time that the reads took, summed."}
        write_bytes: {type: integer, minimum: 0}
        moved_bytes: {type: integer, minimum: 0}
        stored_bytes: {type: integer, minimum: 0, description: What the store keeps there and could move.}
        pinned_bytes: {type: integer, minimum: 0, description: "What it cannot move, such as local checkpoints."}
        home: {type: boolean, description: This is now a spread store's home. Only a store that can move its home sends it.}
    Unused:
      type: object
      required: [leases, bytes, oldest_seconds]
      properties:
        leases: {type: integer}
        bytes: {type: integer, description: Over those whose size is known.}
        oldest_seconds: {type: number}
    Rate:
      type: object
      required: [iops, bytes_per_second]
      properties:
        iops: {type: number}
        bytes_per_second: {type: number}
    DiskState:
      type: string
      enum: [healthy, cordoned, draining, full, out-of-inodes, overloaded, read-only, failing, hung, missing, foreign, pulled]
    Disk:
      type: object
      required: [id, path, device, state, cordoned, labels, leases, active_leases, leftovers, trash, size_bytes, free_bytes, fill, inode_fill, capacity, capacity_source, moved_bytes, timeouts]
      properties:
        id: {type: string}
        path: {type: string}
        device: {type: string, description: "The block device's name, or `unknown`."}
        state: {$ref: "#/components/schemas/DiskState"}
        reason: {type: string, description: The cause of any state but `healthy`.}
        cordoned: {type: boolean}
        labels: {type: array, items: {type: string}}
        leases: {type: integer}
        active_leases: {type: integer}
        leftovers: {type: integer, description: Directories that no lease uses and that have not gone yet.}
        trash: {type: integer, description: Directories that are being removed.}
        size_bytes: {type: integer}
        free_bytes: {type: integer}
        fill: {type: number}
        inode_fill: {type: number}
        load: {$ref: "#/components/schemas/Load"}
        blame: {$ref: "#/components/schemas/Blame"}
        utilization: {type: number, description: "Load as a fraction of capacity, if both are known."}
        capacity: {$ref: "#/components/schemas/Rate"}
        capacity_source: {type: string, enum: [declared, calibrated, learned, unknown]}
        members:
          type: array
          description: The physical disks beneath a volume.
          items:
            type: object
            required: [device, laggard]
            properties:
              device: {type: string}
              load: {$ref: "#/components/schemas/Load"}
              laggard: {type: boolean, description: This member holds the stripe back.}
        drain: {$ref: "#/components/schemas/Drain"}
        moved_bytes: {type: integer, description: What holders have reported moving to it since the daemon started.}
        timeouts: {type: integer, description: Operations that it has not finished in time since the daemon started.}
    Load:
      type: object
      description: A device's recent IO, from every program. It is absent if unknown.
      required: [read_iops, write_iops, read_bytes_per_second, write_bytes_per_second, latency_ms, queue_depth, busy, saturated]
      properties:
        read_iops: {type: number}
        write_iops: {type: number}
        read_bytes_per_second: {type: number}
        write_bytes_per_second: {type: number}
        latency_ms: {type: number}
        queue_depth: {type: number}
        busy: {type: number}
        saturated: {type: boolean}
        limit:
          type: string
          enum: [iops, bandwidth]
          description: What a saturated device has run out of. It is absent if the device completes nothing or waits for cache flushes.
    Drain:
      type: object
      required: [remaining_bytes, total_bytes, moving, pinned, pins, drained, summary]
      properties:
        remaining_bytes: {type: integer}
        total_bytes: {type: integer}
        moving: {type: integer, description: "Leases that are on their way off the disk, or have not reported yet."}
        pinned: {type: integer, description: Leases that keep something on the disk until someone acts.}
        pins:
          type: array
          items:
            type: object
            required: [lease, job, operator, slot, reason]
            properties: &slot
              lease: {type: string}
              job: {type: string}
              operator: {type: string}
              slot: {type: integer}
              job_name: {type: string}
              operator_name: {type: string}
              reason: {type: string, description: "Of a pin: why it stays, and what to do."}
        holders: {type: array, items: {type: string}, description: What else keeps the disk from being pulled. Absent until that has been looked for.}
        partial: {type: boolean, description: The daemon cannot see every process.}
        drained: {type: boolean, description: "No lease needs the disk, and nothing is seen to hold it open."}
        summary: {type: string, description: "Where things stand, for people."}
    Blame:
      type: object
      description: Who causes the device's load. Absent while that is unknown or slight.
      required: [by_bandwidth, unexplained]
      properties:
        by_bandwidth: {type: boolean, description: "The shares are of bytes and not of requests, since bandwidth is the nearer limit."}
        unexplained: {type: number, description: The share that no lease has reported.}
        copying: {type: boolean, description: The daemon's own copy of a lease for a drain is part of that.}
        busiest: {type: object, properties: *slot}
        busiest_share: {type: number, description: "Absent, with `busiest`, unless it is larger than `unexplained`."}
    Finding:
      type: object
      required: [tone, title, detail]
      properties:
        tone: {type: string, enum: [good, calm, warn, bad]}
        title: {type: string}
        detail: {type: string}
        disks: {type: array, items: {type: string}, description: The ids of the disks whose load it is about.}
    Status:
      type: object
      required: [node, version, policy, started_at, lease_counts]
      properties:
        node: {type: string}
        version: {type: string}
        policy: {type: string}
        started_at: {type: string, format: date-time}
        verdict: {type: array, minItems: 1, description: The gravest finding first., items: {$ref: "#/components/schemas/Finding"}}
        unused:
          type: object
          description: The leases that nobody uses. No timer removes those that are not restorable.
          properties:
            restorable: {$ref: "#/components/schemas/Unused"}
            not_restorable: {$ref: "#/components/schemas/Unused"}
        lease_counts:
          type: object
          required: [active, kept, expired]
          properties:
            active: {type: integer}
            kept: {type: integer}
            expired: {type: integer}
        zookeeper:
          type: object
          description: Absent if the daemon runs without ZooKeeper.
          required: [state, tickets, failures, sessions]
          properties:
            state: {type: string, enum: [connecting, connected, unavailable, refused]}
            error: {type: string}
            server: {type: string}
            tickets: {type: integer}
            failures: {type: integer}
            sessions: {type: integer}
    Node:
      type: object
      required: [name, addr, version, policy, disks, usable_disks, leases]
      properties:
        name: {type: string}
        addr: {type: string}
        version: {type: string}
        policy: {type: string}
        disks: {type: integer}
        usable_disks: {type: integer}
        leases: {type: integer}
        verdict: {type: string, description: "How the node is doing, in a sentence. Absent if it gives no verdict."}
        tone: {type: string, enum: [good, calm, warn, bad]}
        gone_since:
          type: string
          format: date-time
          description: Set for 24 hours if the node has died. It is its last sign of life, and the other fields are as they were then.
        error: {type: string, description: Set if the node's record cannot be read.}
    Sample:
      type: object
      required: [at, disks]
      properties:
        at: {type: string, format: date-time}
        disks:
          type: object
          description: By disk id. A disk whose load was unknown is left out.
          additionalProperties:
            type: object
            required: [iops, bytes_per_second, latency_ms, queue_depth]
            properties:
              iops: {type: number}
              bytes_per_second: {type: number}
              latency_ms: {type: number}
              queue_depth: {type: number}
              utilization: {type: number}
    Problem:
      type: object
      required: [status, code, title, detail]
      properties:
        status: {type: integer}
        title: {type: string}
        detail: {type: string, description: "The cause and the next step, for people."}
        code:
          type: string
          enum:
            - invalid_request
            - unauthorized
            - forbidden
            - lease_not_found
            - disk_not_found
            - route_not_found
            - no_cluster
            - method_not_allowed
            - request_timeout
            - stale_epoch
            - lease_in_use
            - placement_mismatch
            - disk_conflict
            - body_too_large
            - too_many_leases
            - internal_error
            - no_usable_disk
            - disk_unavailable
            - data_dir_unavailable
            - zookeeper_unavailable
