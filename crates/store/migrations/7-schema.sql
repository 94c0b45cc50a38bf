CREATE TABLE secrets (
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    terms TEXT NOT NULL,
    sealed TEXT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (owner, name)
);

CREATE TABLE skills (
    id TEXT PRIMARY KEY,
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    declared_name TEXT NOT NULL,
    generation BIGINT NOT NULL,
    record TEXT NOT NULL,
    UNIQUE (name, scope)
);
CREATE INDEX skills_by_generation ON skills (generation);
CREATE INDEX skills_by_declared_name ON skills (declared_name);

CREATE TABLE revisions (
    skill_id TEXT NOT NULL,
    digest TEXT NOT NULL,
    number BIGINT NOT NULL,
    trust BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    manifest TEXT NOT NULL,
    PRIMARY KEY (skill_id, digest)
);

CREATE TABLE blocks (
    digest TEXT PRIMARY KEY,
    reason TEXT NOT NULL
);

-- Tells other processes that their copy of the catalogue is behind.
CREATE TABLE clock (
    generation BIGINT NOT NULL,
    deletions BIGINT NOT NULL,
    restores BIGINT NOT NULL DEFAULT 0
);
INSERT INTO clock VALUES (0, 0, 0);

CREATE TABLE tokens (
    hash TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    record TEXT NOT NULL,
    revoked_at BIGINT
);

CREATE TABLE executions (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    idempotency_key TEXT,
    request_hash TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    blobs TEXT NOT NULL,
    record TEXT NOT NULL,
    UNIQUE (owner, idempotency_key)
);
CREATE INDEX executions_by_age ON executions (created_at);

CREATE TABLE audit (
    sequence BIGINT PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    at BIGINT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    target TEXT NOT NULL,
    outcome TEXT NOT NULL,
    details TEXT NOT NULL,
    hash TEXT NOT NULL
);

-- Each holds every column of a filter, so that a search reads no record that it does not return.
CREATE INDEX audit_by_actor ON audit (actor, sequence, at, action, target, outcome);
CREATE INDEX audit_by_action ON audit (action, sequence, at, actor, target, outcome);
CREATE INDEX audit_by_target ON audit (target, sequence, at, actor, action, outcome);
CREATE INDEX audit_by_outcome ON audit (outcome, sequence, at, actor, action, target);

-- Where in the log each hour's records lie. Several processes write, so times are not quite in order.
CREATE TABLE audit_hours (
    hour BIGINT PRIMARY KEY,
    first_record BIGINT NOT NULL,
    last_record BIGINT NOT NULL
);

-- The newest record, signed, so that cutting the log short is noticed.
CREATE TABLE audit_head (
    sequence BIGINT NOT NULL,
    hash TEXT NOT NULL,
    signature TEXT NOT NULL
);

-- A session's workspace, a skill's HOME in a session, or a HOME that is kept across sessions.
CREATE TABLE trees (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    session TEXT NOT NULL,
    skill TEXT NOT NULL,
    version BIGINT NOT NULL,
    entries BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    used_at BIGINT NOT NULL,
    UNIQUE (owner, session, skill)
);

-- A deleted entry keeps its row, without a record, so that live sandboxes learn of the deletion.
CREATE TABLE tree_entries (
    tree TEXT NOT NULL,
    path TEXT NOT NULL,
    version BIGINT NOT NULL,
    record TEXT,
    PRIMARY KEY (tree, path)
);
CREATE INDEX tree_entries_by_version ON tree_entries (tree, version);

-- A sandbox of the E2B API that has been paused. Its files are the trees of `session`.
CREATE TABLE paused_sandboxes (
    session TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

-- A removed record stays as an empty text, so that other processes learn of the removal.
CREATE TABLE server_records (
    kind TEXT NOT NULL,
    server TEXT NOT NULL,
    owner TEXT NOT NULL,
    generation BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (server, kind, owner)
);
CREATE INDEX server_records_by_generation ON server_records (generation);

CREATE TABLE conversations (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    used_at BIGINT NOT NULL,
    -- All that has ever been written for it.
    bytes BIGINT NOT NULL,
    last_event BIGINT NOT NULL,
    record TEXT NOT NULL,
    UNIQUE (owner, name)
);
CREATE INDEX conversations_by_use ON conversations (owner, used_at);

-- What a model is sent. `task` is empty for the conversation's own history.
CREATE TABLE conversation_messages (
    conversation TEXT NOT NULL,
    task TEXT NOT NULL,
    number BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (conversation, task, number)
);

-- A row holds a run of events, one to a line, and `last` is the id of its last.
CREATE TABLE conversation_events (
    conversation TEXT NOT NULL,
    last BIGINT NOT NULL,
    lines TEXT NOT NULL,
    PRIMARY KEY (conversation, last)
);

CREATE TABLE model_probes (
    model TEXT PRIMARY KEY,
    honours BIGINT NOT NULL,
    probed_at BIGINT NOT NULL
);

CREATE TABLE sign_ins (
    hash TEXT PRIMARY KEY,
    principal TEXT NOT NULL,
    -- The token that it was made with, and ends with. Empty after OIDC.
    token_hash TEXT NOT NULL,
    record TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- Runs by the hour, so that a chart need not read the audit log.
CREATE TABLE run_tallies (
    hour BIGINT NOT NULL,
    outcome TEXT NOT NULL,
    duration_ms BIGINT NOT NULL,
    runs BIGINT NOT NULL,
    PRIMARY KEY (hour, outcome, duration_ms)
);

-- One row, which every process checks its key and its place for blobs against.
CREATE TABLE installation (
    id TEXT NOT NULL,
    key_check TEXT NOT NULL,
    -- `folder` or `bucket`.
    blobs_in TEXT NOT NULL
);

-- A row for each start of a process. `address` is empty if it takes no requests.
CREATE TABLE replicas (
    id TEXT PRIMARY KEY,
    address TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE TABLE leases (
    name TEXT PRIMARY KEY,
    replica TEXT NOT NULL REFERENCES replicas (id) ON DELETE CASCADE
);
CREATE INDEX leases_by_replica ON leases (replica);

-- The environments that a script runs with. `recipe` is empty unless new users may take it too.
CREATE TABLE environments (
    platform TEXT NOT NULL,
    owner TEXT NOT NULL,
    script TEXT NOT NULL,
    place BIGINT NOT NULL,
    name TEXT NOT NULL,
    recipe TEXT NOT NULL,
    blob TEXT NOT NULL,
    record TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (owner, platform, script, place)
);
CREATE INDEX environments_by_name ON environments (name);
CREATE INDEX environments_by_recipe ON environments (recipe);
