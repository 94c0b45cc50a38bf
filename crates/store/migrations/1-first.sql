CREATE TABLE secrets (
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    terms TEXT NOT NULL,
    sealed TEXT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (owner, name)
);
