-- What each counts towards its owner's quota.
ALTER TABLE executions ADD COLUMN bytes BIGINT NOT NULL DEFAULT 0;
CREATE INDEX executions_by_size ON executions (owner, bytes);
ALTER TABLE revisions ADD COLUMN bytes BIGINT NOT NULL DEFAULT 0;
CREATE INDEX revisions_by_author ON revisions (created_by, bytes);

-- The home folders of MCP servers, as last measured. `folder` starts at the data folder.
CREATE TABLE server_homes (
    folder TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    bytes BIGINT NOT NULL
);
CREATE INDEX server_homes_by_owner ON server_homes (owner);

-- `day` counts days since 1970, in UTC.
CREATE TABLE model_tokens (
    day BIGINT NOT NULL,
    owner TEXT NOT NULL,
    tokens BIGINT NOT NULL,
    PRIMARY KEY (day, owner)
);

-- The last record that retention removed, signed, so that the rest of the log still verifies.
CREATE TABLE audit_start (
    sequence BIGINT NOT NULL,
    hash TEXT NOT NULL,
    signature TEXT NOT NULL
);

-- Runs whose last audit record says `running`, and the processes that have them.
CREATE TABLE open_runs (
    execution TEXT PRIMARY KEY,
    process TEXT NOT NULL,
    sequence BIGINT NOT NULL
);

-- What a search looks in, in lower case. Turn 0 has the conversation's name and title.
CREATE TABLE conversation_words (
    conversation TEXT NOT NULL,
    turn BIGINT NOT NULL,
    words TEXT NOT NULL,
    PRIMARY KEY (conversation, turn)
);

-- The files that a turn was given or made, as they were then.
CREATE TABLE conversation_files (
    conversation TEXT NOT NULL,
    path TEXT NOT NULL,
    turn BIGINT NOT NULL,
    blob TEXT NOT NULL,
    size BIGINT NOT NULL,
    PRIMARY KEY (conversation, path, turn)
);

-- `target` is the skill or user that was reported. `awaits` is `decision`, `ruling` or empty.
CREATE TABLE cases (
    id TEXT PRIMARY KEY,
    target TEXT NOT NULL,
    owner TEXT NOT NULL,
    state TEXT NOT NULL,
    awaits TEXT NOT NULL,
    reporters BIGINT NOT NULL,
    opened_at BIGINT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX cases_by_target ON cases (target, awaits);
CREATE INDEX cases_by_owner ON cases (owner);

CREATE TABLE reports (
    id TEXT PRIMARY KEY,
    case_id TEXT NOT NULL,
    reporter TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX reports_by_case ON reports (case_id, created_at);
CREATE INDEX reports_by_reporter ON reports (reporter, created_at);

-- These outlast their skills, and count towards their reporters' quotas.
CREATE TABLE reported_revisions (
    digest TEXT NOT NULL,
    case_id TEXT NOT NULL,
    reporter TEXT NOT NULL,
    bytes BIGINT NOT NULL,
    manifest TEXT NOT NULL,
    PRIMARY KEY (digest, case_id, reporter)
);
CREATE INDEX reported_revisions_by_reporter ON reported_revisions (reporter, bytes);

CREATE TABLE conduct_policies (
    digest TEXT PRIMARY KEY,
    markdown TEXT NOT NULL
);

-- The skills that decisions hide, and the users that they suspend or ban. Null lasts for ever.
CREATE TABLE restrictions (
    subject TEXT NOT NULL,
    case_id TEXT NOT NULL,
    owner TEXT NOT NULL,
    ends_at BIGINT,
    PRIMARY KEY (subject, case_id)
);

-- What may be used only once, such as a frame's ticket or a peer's activity.
CREATE TABLE nonces (
    nonce TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);
