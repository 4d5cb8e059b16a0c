-- One plugin's jobs for one tenant, with their totals, so that a write need not count them.
CREATE TABLE job_queues (
    tenant_id TEXT NOT NULL REFERENCES tenants (id) ON DELETE CASCADE,
    -- As in value_spaces.
    plugin TEXT NOT NULL,
    submitted BIGINT NOT NULL,
    -- Those that are queued or running.
    unfinished BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, plugin)
);

CREATE TABLE jobs (
    tenant_id TEXT NOT NULL,
    plugin TEXT NOT NULL,
    name BYTEA NOT NULL,
    -- Its place among all that were ever submitted to its queue.
    number BIGINT NOT NULL,
    -- queued, running, done, failed, cancelled, expired or crashed.
    state TEXT NOT NULL,
    attempts BIGINT NOT NULL,
    -- What it counts for in its queue's total.
    bytes BIGINT NOT NULL,
    input_bytes BIGINT NOT NULL,
    keep_millis BIGINT NOT NULL,
    ended_at_millis BIGINT,
    -- When a queued job is given up, or one that has ended is forgotten.
    expires_at_millis BIGINT NOT NULL,
    -- Its input, and then its result or its error.
    data BYTEA NOT NULL,
    PRIMARY KEY (tenant_id, plugin, name),
    FOREIGN KEY (tenant_id, plugin) REFERENCES job_queues (tenant_id, plugin) ON DELETE CASCADE
);
CREATE INDEX jobs_in_line ON jobs (tenant_id, plugin, state, number);
CREATE INDEX jobs_by_expiry ON jobs (expires_at_millis);
