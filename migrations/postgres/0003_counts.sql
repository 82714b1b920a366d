-- docs/architecture.md explains the tables. Keep this in step with migrations/sqlite.

-- The server fills `counts` before its first commit, and then sets this.
ALTER TABLE counters ADD COLUMN counted BIGINT NOT NULL DEFAULT 0;

-- A few rows change with every commit, so their pages keep room for new versions.
CREATE TABLE counts (
    scope TEXT COLLATE "C" NOT NULL,
    type  TEXT COLLATE "C" NOT NULL,
    state TEXT COLLATE "C" NOT NULL,
    total BIGINT NOT NULL,
    PRIMARY KEY (scope, type, state)
) WITH (fillfactor = 50);
