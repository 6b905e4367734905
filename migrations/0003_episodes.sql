-- The log. A row is never updated, and its key is the only concurrency control.
-- There is no foreign key to tenants because checking one would lock a row on every step.
CREATE TABLE events (
    episode uuid NOT NULL,
    at timestamptz NOT NULL DEFAULT now(),
    tenant integer NOT NULL,
    -- 0 is the reset, and n + 1 answers turn n or ends the episode.
    position smallint NOT NULL,
    -- A viva.v1.Event.
    body bytea NOT NULL,
    PRIMARY KEY (tenant, episode, position)
);
CREATE INDEX resets_by_time ON events (tenant, at, episode) WHERE position = 0;

-- Episodes that have begun and not ended, kept by the statement that appends to the log.
-- Expiry and the cap on live episodes read this instead of the log.
CREATE TABLE live_episodes (
    episode uuid NOT NULL,
    -- The episode has been active since at least this time.
    active_at timestamptz NOT NULL DEFAULT now(),
    tenant integer NOT NULL,
    PRIMARY KEY (tenant, episode)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false);
