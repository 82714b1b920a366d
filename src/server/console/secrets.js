// Hiding the write-only fields that a provider should not have shown.

const HIDDEN = "(write-only)";
const SECRET_KEYWORDS = ["writeOnly", "x-radius-sensitive", "x-ms-secret"];
/** Hiding anything shorter inside other text would garble it. */
const SHORTEST = 4;

/** @param {any} root @param {string} reference */
function resolve(root, reference) {
  const names = decodeURIComponent(reference).split("/").slice(1).map((name) => name.replaceAll("~1", "/").replaceAll("~0", "~"));
  return names.reduce((schema, name) => schema?.[name], root);
}

/** These schemas, and every other that may apply to the same value. @param {any} root @param {any[]} schemas @returns {any[]} */
function expanded(root, schemas) {
  const found = new Set(schemas);
  for (const schema of found) {
    const referred = typeof schema?.$ref === "string" && resolve(root, schema.$ref);
    const alternatives = [schema?.allOf, schema?.anyOf, schema?.oneOf, schema?.then, schema?.else, referred].flat();
    for (const other of [...alternatives, ...Object.values(schema?.dependentSchemas ?? {})]) found.add(other);
  }
  return [...found].filter(Boolean);
}

/** One that a browser cannot read is taken to match. @param {string} pattern @param {string} name */
function matches(pattern, name) {
  try {
    return new RegExp(pattern, "u").test(name);
  } catch {
    return true;
  }
}

/** Some providers read field names without case. @param {any} schema @param {string} name */
function schemasOfField(schema, name) {
  const named = Object.entries(schema.properties ?? {}).filter(([other]) => other.toLowerCase() === name.toLowerCase());
  const patterned = Object.entries(schema.patternProperties ?? {}).filter(([pattern]) => matches(pattern, name));
  const declared = [...named, ...patterned].map(([, inner]) => inner);
  return declared.length > 0 ? declared : [schema.additionalProperties];
}

/** @param {unknown} value @returns {string[]} */
function stringsIn(value) {
  if (typeof value === "string") return [value];
  return value && typeof value === "object" ? Object.values(value).flatMap(stringsIn) : [];
}

/** @param {any} value @param {any} root @param {any[]} schemas @param {string[]} secrets gets what was hidden @returns {unknown} */
function hide(value, root, schemas, secrets) {
  const all = expanded(root, schemas);
  if (all.some((schema) => SECRET_KEYWORDS.some((keyword) => schema[keyword] === true))) {
    secrets.push(...stringsIn(value));
    return HIDDEN;
  }
  if (all.length === 0 || !value || typeof value !== "object") return value;
  if (Array.isArray(value)) {
    return value.map((item, index) => hide(item, root, all.map((schema) => schema.prefixItems?.[index] ?? schema.items), secrets));
  }
  const field = (/** @type {string} */ name) => hide(value[name], root, all.flatMap((schema) => schemasOfField(schema, name)), secrets);
  return Object.fromEntries(Object.keys(value).map((name) => [name, field(name)]));
}

/**
 * A resource without what any version of its type calls write-only, there and wherever else it is repeated.
 * @param {any} resource @param {import("./api.js").ResourceType | undefined} type @returns {any}
 */
export function withoutSecrets(resource, type) {
  /** @type {string[]} */
  const found = [];
  let properties = resource?.properties;
  for (const version of Object.values(type?.apiVersions ?? {})) properties = hide(properties, version?.schema, [version?.schema], found);
  // The longest go first, since one may be part of another.
  const secrets = found.filter((secret) => secret.length >= SHORTEST && secret !== HIDDEN).toSorted((a, b) => b.length - a.length);
  const scrub = (/** @type {string} */ _, /** @type {unknown} */ value) =>
    typeof value === "string" ? secrets.reduce((text, secret) => text.replaceAll(secret, HIDDEN), value) : value;
  return JSON.parse(JSON.stringify({ ...resource, properties }, scrub));
}
