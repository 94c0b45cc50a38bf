-- A sandbox of the E2B API that has been paused. Its files are the trees of `session`.
CREATE TABLE paused_sandboxes (
    session TEXT PRIMARY KEY,
    record TEXT NOT NULL
);
