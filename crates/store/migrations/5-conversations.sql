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
