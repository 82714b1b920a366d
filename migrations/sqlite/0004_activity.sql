-- docs/architecture.md explains the tables. Keep this in step with migrations/postgres.

-- Hashes of an event's principal, and of its type and change. Events of release 0.1.0 have neither.
ALTER TABLE events ADD COLUMN who INTEGER NOT NULL DEFAULT 0;
ALTER TABLE events ADD COLUMN what INTEGER NOT NULL DEFAULT 0;
CREATE INDEX events_by_principal ON events (who);

-- An item ends with its `changedTime`. Without the `Z`, such times sort as text. A blob's end is found without
-- counting its characters.
CREATE INDEX resources_by_change ON resources (trim(substr(CAST(item AS BLOB), -26), 'e":Z}'));
