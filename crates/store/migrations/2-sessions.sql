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
