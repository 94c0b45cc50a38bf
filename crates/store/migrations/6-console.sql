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
INSERT INTO audit_hours SELECT at / 3600000 * 3600000, MIN(sequence), MAX(sequence) FROM audit GROUP BY 1;
