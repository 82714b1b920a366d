// What is typed into a list's filters, as the server applies it to pages and as the console applies it to events.

import { quote } from "./api.js";
import { typesAmong } from "./scopes.js";

/**
 * @typedef {{filter: string, test: (item: import("./api.js").Item) => boolean, hint?: string}} Condition
 *   `hint` is shown if nothing matches.
 * @typedef {{name: string, label: string, placeholder: string, suggestions: string[], read: (text: string) => Condition}} Filter
 */

const STATES = ["Succeeded", "Failed", "Canceled", "Accepted", "Provisioning", "Updating", "Deleting"];
const MAX_ALTERNATIVES = 100;
const MAX_SUGGESTED = 8;

/** @param {string} a @param {string} b */
const same = (a, b) => a.toLowerCase() === b.toLowerCase();
/** @param {string} text @param {string} part */
const contains = (text, part) => text.toLowerCase().includes(part.toLowerCase());

/** The known names that `text` is, whole or in its last part; or else those that contain it. @param {string} text @param {string[]} known */
function meanings(text, known) {
  const named = known.filter((name) => same(name, text) || same(name.split("/").pop() ?? "", text));
  return named.length > 0 ? named : known.filter((name) => contains(name, text));
}

/** @param {string} field @param {"type" | "provisioningState"} property @param {string[]} known @returns {(text: string) => Condition} */
const oneOf = (field, property, known) => (text) => {
  const meant = meanings(text, known);
  const names = meant.length > 0 && meant.length <= MAX_ALTERNATIVES ? meant : [text];
  const suggested = (meant.length > 0 ? meant : known).slice(0, MAX_SUGGESTED);
  return {
    filter: names.map((name) => `${field} eq ${quote(name)}`).join(" or "),
    test: (item) => names.some((name) => same(item[property], name)),
    hint: names === meant ? undefined : `In place of “${text}”, try one such as ${suggested.join(", ")}.`,
  };
};

/** @param {string} text @returns {Condition} */
function byName(text) {
  return { filter: `substringof(${quote(text)}, name)`, test: (item) => contains(item.name, text) };
}

/** @param {string} text @returns {Condition} */
function byTag(text) {
  const [, name = "", value] = /^([^=]*?)\s*(?:=\s*(.*))?$/s.exec(text) ?? [];
  return {
    filter: `tagName eq ${quote(name)}${value === undefined ? "" : ` and tagValue eq ${quote(value)}`}`,
    test: (item) => Object.entries(item.tags).some(([own, held]) => same(own, name) && (value ?? held) === held),
    hint: "Write a tag as env or env=prod, in whole; its value minds letter case.",
  };
}

/** @param {import("./api.js").Provider[]} providers @returns {Filter[]} */
export function filtersFor(providers) {
  const types = typesAmong(providers);
  return [
    { name: "search", label: "Name", placeholder: "Press / to search", suggestions: [], read: byName },
    { name: "type", label: "Type", placeholder: "Any", suggestions: types, read: oneOf("resourceType", "type", types) },
    { name: "state", label: "State", placeholder: "Any", suggestions: STATES, read: oneOf("provisioningState", "provisioningState", STATES) },
    { name: "tag", label: "Tag", placeholder: "name or name=value", suggestions: [], read: byTag },
  ];
}

/** The conditions that a view's URL holds. @param {Filter[]} filters @param {URLSearchParams} query */
export function conditionsIn(filters, query) {
  return filters.flatMap(({ name, read }) => {
    const text = query.get(name)?.trim();
    return text ? [read(text)] : [];
  });
}

/** The `$filter` of them all, ready for a URL. @param {Condition[]} conditions */
export const filterOf = (conditions) => encodeURIComponent(conditions.map(({ filter }) => `(${filter})`).join(" and "));
