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
