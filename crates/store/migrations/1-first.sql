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
    deletions BIGINT NOT NULL
);
INSERT INTO clock VALUES (0, 0);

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

-- The newest record, signed, so that cutting the log short is noticed.
CREATE TABLE audit_head (
    sequence BIGINT NOT NULL,
    hash TEXT NOT NULL,
    signature TEXT NOT NULL
);
