-- Plugins that a replica is about to add, so that the others compile them meanwhile.
CREATE TABLE upcoming_files (
    -- Of the change that announced it, whose kind is upcoming.
    number BIGINT PRIMARY KEY,
    -- As in live_records.
    owner TEXT NOT NULL,
    replica TEXT NOT NULL,
    -- By the database's clock.
    announced_at_millis BIGINT NOT NULL,
    -- How many of the other replicas are done with it.
    ready BIGINT NOT NULL,
    -- JSON that only servers read.
    signatures TEXT NOT NULL,
    bytes BYTEA NOT NULL
);
