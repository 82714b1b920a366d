-- docs/architecture.md explains the tables. Keep this in step with migrations/postgres.

-- An object's key is its type, and then the key of its row.
CREATE TABLE bodies (
    number  INTEGER PRIMARY KEY,
    type    TEXT NOT NULL,
    body    TEXT NOT NULL,
    version INTEGER NOT NULL
) STRICT;

-- The scopes that have resources of a type, in the order of those resources' keys.
CREATE INDEX counts_by_type ON counts (type, (scope || '/providers0'));

-- An object outlives its row if that is forgotten or replaced, and is then stored by its key.
CREATE TRIGGER on_row_deleted AFTER DELETE ON resources BEGIN
    INSERT INTO objects SELECT type || OLD.key, body, version FROM bodies WHERE number = OLD.number;
    DELETE FROM bodies WHERE number = OLD.number;
END;
CREATE TRIGGER on_row_replaced AFTER UPDATE OF number ON resources WHEN OLD.number <> NEW.number BEGIN
    INSERT INTO objects SELECT type || OLD.key, body, version FROM bodies WHERE number = OLD.number;
    DELETE FROM bodies WHERE number = OLD.number;
END;
