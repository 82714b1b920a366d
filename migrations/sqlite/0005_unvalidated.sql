-- Keep this in step with migrations/postgres.

-- Bodies for an outside provider were not checked when its types were stored, so they go on passing.
-- The rtrim leaves a type's key up to its last slash, which is the provider's key and 15 characters more.
UPDATE records
SET body = replace(body, '{"kind":"ResourceType","properties":{', '{"kind":"ResourceType","properties":{"validate":false,')
WHERE body LIKE '%{"kind":"ResourceType","properties":{%'
  AND EXISTS (
    SELECT 1 FROM records location
    WHERE location.key = substr(records.key, 1, abs(length(rtrim(records.key, replace(records.key, '/', ''))) - 15))
                         || '/locations/global'
      AND location.body <> 'null'
      AND location.body NOT LIKE '%"servedBy":"BuiltIn"%'
  );
