-- docs/architecture.md explains the tables. Keep this in step with migrations/postgres.

ALTER TABLE head ADD COLUMN time INTEGER NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN skew INTEGER NOT NULL DEFAULT 0;

CREATE TABLE gaps (
    high INTEGER PRIMARY KEY,
    low  INTEGER NOT NULL
) STRICT;
