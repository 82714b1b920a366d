-- docs/architecture.md explains the tables. Keep this in step with migrations/postgres.

-- Release 0.1.0 locks `head` before each write, so a replica of it that is still running can change nothing from here on.
ALTER TABLE head RENAME TO counters;
ALTER TABLE counters ADD COLUMN time INTEGER NOT NULL DEFAULT 0;
ALTER TABLE counters ADD COLUMN skew INTEGER NOT NULL DEFAULT 0;
ALTER TABLE counters ADD COLUMN starts INTEGER NOT NULL DEFAULT 0;

CREATE TABLE gaps (
    high INTEGER PRIMARY KEY,
    low  INTEGER NOT NULL
) STRICT;

ALTER TABLE resources ADD COLUMN version INTEGER NOT NULL DEFAULT 0;
ALTER TABLE work ADD COLUMN version INTEGER NOT NULL DEFAULT 0;
ALTER TABLE objects ADD COLUMN version INTEGER NOT NULL DEFAULT 0;

ALTER TABLE records ADD COLUMN topic TEXT NOT NULL DEFAULT '';
DROP INDEX records_by_version;
CREATE INDEX records_by_version ON records (version, key);

INSERT INTO objects
SELECT 'system.resources/stacks' || key, body, version FROM records
WHERE key LIKE '%/providers/system.resources/stacks/%' AND key NOT LIKE '%/providers/system.authorization/%'
  AND body <> 'null';
DELETE FROM records
WHERE key LIKE '%/providers/system.resources/stacks/%' AND key NOT LIKE '%/providers/system.authorization/%';

CREATE TABLE expiring (
    key     TEXT PRIMARY KEY,
    version INTEGER NOT NULL,
    due     INTEGER NOT NULL,
    state   TEXT NOT NULL
) STRICT;
CREATE INDEX expiring_by_due ON expiring (due);

INSERT INTO expiring
SELECT key, 0, due, substr(state, instr(state, '"data":') + 7, length(state) - instr(state, '"data":') - 7)
FROM work WHERE lane IN ('link', 'report', 'session');
DELETE FROM work WHERE lane IN ('link', 'report', 'session');
