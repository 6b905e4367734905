CREATE TABLE packs (
    tenant integer NOT NULL REFERENCES tenants ON DELETE CASCADE,
    hash text NOT NULL,
    -- A number of viva.v1.PackKind.
    kind integer NOT NULL,
    name text NOT NULL,
    -- pack.toml as JSON, so that playing a pack does not load its body.
    manifest text NOT NULL,
    problems integer NOT NULL,
    -- A viva.v1.PackFiles.
    body bytea NOT NULL,
    -- Drawn anew at each push. The highest of a name is its current version.
    push bigserial NOT NULL,
    pushed_at_ms bigint NOT NULL,
    PRIMARY KEY (tenant, hash, kind)
);
CREATE INDEX packs_by_name ON packs (tenant, kind, name, push);
