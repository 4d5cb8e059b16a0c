-- Times are seconds since the Unix epoch, unless a column's name says otherwise.

CREATE TABLE facts (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE tenants (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    settings TEXT NOT NULL,
    created_at BIGINT NOT NULL
);

CREATE TABLE api_keys (
    id TEXT PRIMARY KEY,
    tenant_id TEXT NOT NULL REFERENCES tenants (id) ON DELETE CASCADE,
    digest BYTEA NOT NULL UNIQUE,
    hint TEXT NOT NULL,
    label TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    revoked_at BIGINT
);
CREATE INDEX api_keys_by_tenant ON api_keys (tenant_id);

-- It outlives its tenant, who may still have to be billed.
CREATE TABLE daily_usage (
    day TEXT NOT NULL,
    tenant_id TEXT NOT NULL,
    tenant TEXT NOT NULL,
    model TEXT NOT NULL,
    generations BIGINT NOT NULL,
    prompt_tokens BIGINT NOT NULL,
    cached_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    PRIMARY KEY (day, tenant_id, model)
);
CREATE INDEX daily_usage_by_tenant ON daily_usage (tenant, day);

-- The last batch of usage from each run of a server, so that one that is sent twice counts once.
CREATE TABLE usage_batches (
    writer TEXT PRIMARY KEY,
    number BIGINT NOT NULL,
    written_at BIGINT NOT NULL
);

CREATE TABLE audit_log (
    at_micros BIGINT NOT NULL,
    request_id TEXT NOT NULL,
    actor TEXT NOT NULL,
    address TEXT,
    action TEXT NOT NULL,
    status BIGINT,
    error TEXT,
    detail TEXT NOT NULL,
    PRIMARY KEY (at_micros, request_id)
);
CREATE INDEX audit_log_by_actor ON audit_log (actor, at_micros);

-- One plugin's values for one tenant, with their totals, so that a write need not count them.
CREATE TABLE value_spaces (
    tenant_id TEXT NOT NULL REFERENCES tenants (id) ON DELETE CASCADE,
    -- A plugin's name, after `own/` if the plugin is the tenant's own.
    plugin TEXT NOT NULL,
    entries BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, plugin)
);

CREATE TABLE plugin_values (
    tenant_id TEXT NOT NULL,
    plugin TEXT NOT NULL,
    -- Bytes, since PostgreSQL sorts text by locale.
    name BYTEA NOT NULL,
    bytes BIGINT NOT NULL,
    expires_at_millis BIGINT NOT NULL,
    value BYTEA NOT NULL,
    PRIMARY KEY (tenant_id, plugin, name),
    FOREIGN KEY (tenant_id, plugin) REFERENCES value_spaces (tenant_id, plugin) ON DELETE CASCADE
);
CREATE INDEX plugin_values_by_expiry ON plugin_values (tenant_id, plugin, expires_at_millis);

-- What was changed while a server ran: a plugin's versions, a binding, a model, an alias.
CREATE TABLE live_records (
    id TEXT PRIMARY KEY,
    -- The id of the tenant whose own plugin it is, or empty for the operator's records.
    owner TEXT NOT NULL,
    -- The tenant with whom it is removed, if any.
    tenant_id TEXT REFERENCES tenants (id) ON DELETE CASCADE,
    value TEXT NOT NULL
);
CREATE INDEX live_records_by_owner ON live_records (owner);
CREATE INDEX live_records_by_tenant ON live_records (tenant_id);

CREATE TABLE plugin_files (
    record_id TEXT NOT NULL REFERENCES live_records (id) ON DELETE CASCADE,
    digest TEXT NOT NULL,
    bytes BYTEA NOT NULL,
    PRIMARY KEY (record_id, digest)
);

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
    -- While it runs: what the attempt must show to end it, and until when by the database's clock.
    lease TEXT,
    leased_until_millis BIGINT,
    -- Its input, and then its result or its error.
    data BYTEA NOT NULL,
    PRIMARY KEY (tenant_id, plugin, name),
    FOREIGN KEY (tenant_id, plugin) REFERENCES job_queues (tenant_id, plugin) ON DELETE CASCADE
);
CREATE INDEX jobs_in_line ON jobs (tenant_id, plugin, state, number);
CREATE INDEX jobs_by_expiry ON jobs (expires_at_millis);
CREATE INDEX jobs_by_lease ON jobs (leased_until_millis) WHERE leased_until_millis IS NOT NULL;

-- The number of the last change. Its row's lock makes changes commit in the order of their numbers.
CREATE TABLE counters (
    name TEXT PRIMARY KEY,
    value BIGINT NOT NULL
);

-- The last change to each thing that replicas keep in memory, even if it removed that thing.
CREATE TABLE changes (
    -- tenant, key or live.
    kind TEXT NOT NULL,
    -- For live, an owner of live_records.
    id TEXT NOT NULL,
    number BIGINT NOT NULL,
    PRIMARY KEY (kind, id)
);
CREATE INDEX changes_in_order ON changes (number);

-- What each server of a fleet last told the others.
CREATE TABLE replicas (
    id TEXT PRIMARY KEY,
    -- By the database's clock.
    seen_at_millis BIGINT NOT NULL,
    -- Every change up to this number is in force there.
    applied BIGINT NOT NULL,
    -- JSON that only servers read.
    report TEXT NOT NULL
);
