-- One row, which every process checks its key and its place for blobs against.
CREATE TABLE installation (
    id TEXT NOT NULL,
    key_check TEXT NOT NULL,
    -- `folder` or `bucket`.
    blobs_in TEXT NOT NULL
);

ALTER TABLE clock ADD COLUMN restores BIGINT NOT NULL DEFAULT 0;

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
