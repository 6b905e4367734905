-- A deleted tenant's runs may be large, so the sweeper erases them and no foreign key does.
CREATE TABLE runs (
    tenant integer NOT NULL,
    id uuid NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    active_until timestamptz NOT NULL DEFAULT '-infinity',
    scored integer NOT NULL DEFAULT 0,
    failed integer NOT NULL DEFAULT 0,
    -- A viva.v1.Plan.
    plan bytea NOT NULL,
    PRIMARY KEY (tenant, id)
);
CREATE INDEX runs_by_age ON runs (created_at, tenant);

-- Each task's running totals, changed with its entries and under the run's row lock.
CREATE TABLE run_tasks (
    tenant integer NOT NULL,
    run uuid NOT NULL,
    task integer NOT NULL,
    tally text NOT NULL,
    -- The task's name and a hash of its conditions and agent. Null if it may not be ranked.
    contender text COLLATE "C",
    seeds integer NOT NULL,
    complete boolean NOT NULL DEFAULT false,
    PRIMARY KEY (tenant, run, task),
    FOREIGN KEY (tenant, run) REFERENCES runs ON DELETE CASCADE
);
CREATE INDEX standings ON run_tasks (tenant, contender, seeds DESC, run DESC) WHERE complete;

-- Written and erased with their run. A foreign key would be checked once for each of a million rows.
CREATE TABLE run_entries (
    tenant integer NOT NULL,
    run uuid NOT NULL,
    index integer NOT NULL,
    task integer NOT NULL,
    -- A number of viva.v1.EntryState.
    state integer NOT NULL DEFAULT 1,
    leased_until timestamptz NOT NULL DEFAULT '-infinity',
    score double precision,
    worker uuid,
    episode uuid,
    cause text,
    PRIMARY KEY (tenant, run, index)
) WITH (fillfactor = 70);
-- Both are partial, so that a plan made without statistics cannot take one of them for the primary key.
CREATE INDEX entries_by_state ON run_entries (tenant, run, state, index) WHERE state > 0;
CREATE INDEX entries_by_score ON run_entries (tenant, run, task, state, score, index) WHERE score IS NOT NULL;
