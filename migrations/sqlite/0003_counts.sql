-- docs/architecture.md explains the tables. Keep this in step with migrations/postgres.

-- The server fills `counts` before its first commit, and then sets this.
ALTER TABLE counters ADD COLUMN counted INTEGER NOT NULL DEFAULT 0;

CREATE TABLE counts (
    scope TEXT NOT NULL,
    type  TEXT NOT NULL,
    state TEXT NOT NULL,
    total INTEGER NOT NULL,
    PRIMARY KEY (scope, type, state)
) STRICT, WITHOUT ROWID;
