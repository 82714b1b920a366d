-- docs/architecture.md explains the tables. Keep this in step with migrations/sqlite.

ALTER TABLE head ADD COLUMN time BIGINT NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN skew BIGINT NOT NULL DEFAULT 0;

CREATE TABLE gaps (
    high BIGINT PRIMARY KEY,
    low  BIGINT NOT NULL
);
