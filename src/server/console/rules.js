// Policies and quotas: which of them bear on a scope, how full a quota is, and what breaks a policy.

import { gather, get, path, quote } from "./api.js";
import { counted, facts, h, heading, row, tableOr } from "./dom.js";
import { hrefOf, isWithin, nameOf, ownerOf, recordsAround, scopeBar, titleOf, typeOf, whereFrom } from "./scopes.js";
import { scopeOf, short } from "./view.js";

/**
 * @typedef {import("./view.js").View} View
 * @typedef {import("./scopes.js").Stored<{rule: string, message?: string, effect: string, resourceTypes?: string[]}>} Policy
 * @typedef {import("./scopes.js").Stored<{limit: number, used: number, resourceTypes?: string[]}>} Quota
 * @typedef {import("./api.js").Item & {reason: string, checked: boolean}} Violation
 */

const NEARLY_FULL = 0.9;

/** @param {{resourceTypes?: string[]}} rule */
export const typesOf = ({ resourceTypes }) => resourceTypes?.join(", ") || "All";

/** In the pattern, `*` stands for any text. A regular expression could take for ever. @param {string} pattern @param {string} text */
function matches(pattern, text) {
  const [first = "", ...pieces] = pattern.split("*");
  const last = pieces.pop();
  if (last === undefined) return text === first;
  let end = first.length;
  for (const piece of pieces) {
    const start = text.indexOf(piece, end);
    if (start < 0) return false;
    end = start + piece.length;
  }
  return text.startsWith(first) && text.slice(end).endsWith(last);
}

/** Whether a rule is about the type of `subject`. A scope may hold any type. @param {{resourceTypes?: string[]}} rule @param {string} subject */
function covers({ resourceTypes = [] }, subject) {
  if (scopeOf(subject) === subject || resourceTypes.length === 0) return true;
  return resourceTypes.some((pattern) => matches(pattern.toLowerCase(), typeOf(subject).toLowerCase()));
}

/** @param {View} view @param {string} subject @param {AbortSignal} signal */
export async function policiesAround(view, subject, signal) {
  /** @type {Policy[]} */
  const all = await recordsAround(view, "System.Authorization/policies", subject, signal);
  return all.filter(({ properties }) => covers(properties, subject));
}

/** @param {Quota} quota */
const fullness = ({ properties: { used, limit } }) => (limit === 0 ? 1 : used / limit);

/** @param {Quota} quota */
export const isNearlyFull = (quota) => quota.properties.used > 0 && fullness(quota) >= NEARLY_FULL;

/** The fullest first. @param {View} view @param {string} subject @param {AbortSignal} signal */
export async function quotasAround(view, subject, signal) {
  /** @type {Quota[]} */
  const all = await recordsAround(view, "System.Authorization/quotas", subject, signal);
  return all.filter(({ properties }) => covers(properties, subject)).toSorted((a, b) => fullness(b) - fullness(a));
}

/** @param {View} view @param {string} subject @param {Quota[]} quotas */
export function quotasTable(view, subject, quotas) {
  const rows = quotas.map((quota) => {
    const { used, limit } = quota.properties;
    const tone = used >= limit ? "bad" : isNearlyFull(quota) ? "busy" : "";
    const use = h("div", { className: tone }, `${used.toLocaleString()} of ${limit.toLocaleString()}`, h("progress", { value: fullness(quota), ariaHidden: "true" }));
    return row(quota.name, use, whereFrom(view, quota.id, subject), typesOf(quota.properties));
  });
  return tableOr(["Quota", "Use", "Where", "Types"], rows, "No quota applies, of those that you may see.");
}

/** What in the view's scope breaks a policy. `top` is how many resources one page checks. @param {View} view @param {string} policy @param {number} top */
export function violationsTarget(view, policy, top) {
  const isInherited = view.name && !isWithin(policy, view.group);
  const filter = isInherited ? encodeURIComponent(`resourceGroup eq ${quote(view.name)}`) : "";
  return `${path(policy)}/violations?$top=${top}&$filter=${filter}`;
}

/** @param {View} view @param {Violation[]} found */
export const inScope = (view, found) => found.filter(({ id }) => isWithin(id, view.scope));

/** Checking may call providers, so it is done once, and again only when asked. @param {View} view */
export async function violations(view) {
  const id = view.query.get("policy") ?? "";
  /** @type {Policy} */
  const { properties } = await get(path(id), view.signal);
  const pages = view.pager();
  const draw = async (/** @type {AbortSignal} */ signal) => {
    /** @type {import("./api.js").Page<Violation>} */
    const { value, nextLink } = await gather(violationsTarget(view, id, 200), signal, pages.wanted);
    const rows = inScope(view, value).map((found) => {
      const href = hrefOf(view, scopeOf(found.id) === found.id ? "overview" : "resource", found.id);
      return row(h("a", { href }, short(found.id)), h("span", { className: found.checked ? "" : "busy" }, found.reason));
    });
    return [tableOr(["Resource", "Why"], rows, nextLink ? "None so far." : "Nothing breaks it."), (rows.length > 0 || nextLink) && pages.footer(counted(rows.length, "violation"), nextLink)];
  };
  view.show(
    heading(`Policy ${nameOf(id)}`, h("button", { onclick: () => view.refresh() }, "Check again")),
    scopeBar(view),
    facts({ Where: titleOf(ownerOf(id)), Effect: properties.effect, Types: typesOf(properties), Rule: h("code", {}, properties.rule), Message: properties.message }),
    h("h2", {}, `What breaks it in ${titleOf(view.scope)}`),
    view.live(draw, { every: Infinity, placeholder: "Checking…" }),
  );
}
