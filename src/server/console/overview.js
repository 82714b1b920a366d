// A plane, subscription or group at a glance. What needs attention comes first.

import { activityTable } from "./activity.js";
import { gather, get, path } from "./api.js";
import { counted, h, link, notice, row, state, tableOr } from "./dom.js";
import { operationsTable } from "./operations.js";
import { isFailing, troubles } from "./providers.js";
import { inScope, isNearlyFull, policiesAround, quotasAround, quotasTable, violationsTarget } from "./rules.js";
import { SELDOM, hrefOf, isWithin, scopeHeading, whereFrom } from "./scopes.js";
import { countsOf, sum } from "./totals.js";

/**
 * @typedef {import("./view.js").View} View
 * @typedef {import("./totals.js").Count} Count
 */

const SHOWN = 10;
const OPERATIONS_READ = 2000;
const STUCK_AFTER = 15 * 60_000;
/** Checking a policy may call providers, so the overview checks only a few, on their first resources, and rarely. */
const POLICIES_CHECKED = 10;
const RESOURCES_CHECKED = 200;
const RARELY = { every: 60_000, placeholder: "Checking…" };

/** @param {View} view @param {Record<string, string>} filters */
const listHref = (view, filters) => view.href(view.name ? "groups" : "resources", view.name, filters);

/** @param {import("./dom.js").Child[]} words */
const warning = (...words) => h("p", { className: "notice bad" }, ...words);

/** @param {import("./operations.js").Operation} operation */
const isStuck = ({ isOutdated, lastError, startTime }) => !isOutdated && (Boolean(lastError) || Date.now() - Date.parse(startTime) > STUCK_AFTER);

/** @param {View} view @param {AbortSignal} signal */
async function attention(view, signal) {
  /** @type {[import("./api.js").Page<import("./api.js").Provider>, import("./api.js").Page<import("./operations.js").Operation>, Count[], import("./rules.js").Quota[]]} */
  const [providers, operations, states, quotas] = await Promise.all([
    gather(`${path(view.plane)}/providers`, signal),
    gather(`${path(view.home)}/operations?$top=1000`, signal, OPERATIONS_READ),
    countsOf(view.scope, "state", signal),
    quotasAround(view, view.scope, signal),
  ]);
  const failing = providers.value.filter(isFailing);
  const failed = states.filter(({ key }) => /^(failed|canceled)$/i.test(key ?? ""));
  const stuck = operations.value.filter((operation) => isStuck(operation) && isWithin(operation.resourceId, view.scope));
  const allOperations = link("See all operations", view.href("operations"));
  const all = [
    ...failing.map((provider) => warning(link(provider.name, view.href("providers")), ` is failing: ${troubles(provider).join(" ")}`)),
    ...failed.map(({ key, count }) => warning(link(counted(count, "resource"), listHref(view, { state: key ?? "" })), ` in the state ${key}.`)),
    ...quotas.filter(isNearlyFull).slice(0, SHOWN).map(({ id, name, properties: { used, limit } }) =>
      warning(`The quota ${name} has ${used.toLocaleString()} of its ${limit.toLocaleString()} places taken. `, whereFrom(view, id, view.scope), "."),
    ),
    stuck.length > 0 && warning(`${counted(stuck.length, "operation")} failed, or cannot go on. `, allOperations),
    stuck.length > 0 && operationsTable(view, stuck.slice(0, SHOWN), ""),
    operations.nextLink && notice(`Only the first ${counted(operations.value.length, "operation")} were looked at.`, "busy"),
  ];
  return all.some(Boolean) ? all : notice("No provider is failing, no resource has failed, no operation is stuck, and no quota that you may see is nearly full.", "good");
}

/** @param {View} view @param {AbortSignal} signal */
async function brokenPolicies(view, signal) {
  const policies = await policiesAround(view, view.scope, signal);
  const check = async (/** @type {import("./rules.js").Policy} */ { id, name, properties }) => {
    /** @type {import("./api.js").Page<import("./rules.js").Violation>} */
    const { value, nextLink } = await get(violationsTarget(view, id, RESOURCES_CHECKED), signal);
    const found = inScope(view, value);
    const count = found.filter(({ checked }) => checked).length;
    const isPartial = Boolean(nextLink) || count < found.length;
    const verdict = count > 0 ? `${isPartial ? "At least " : ""}${count}` : isPartial ? "None so far; open it to check all" : "None";
    const tone = count > 0 ? "bad" : isPartial ? "quiet" : "good";
    const title = link(name, view.href("violations", view.name, { policy: id }));
    return { count, line: row(title, h("span", { className: tone }, verdict), properties.effect, whereFrom(view, id, view.scope)) };
  };
  const checked = await Promise.all(policies.slice(0, POLICIES_CHECKED).map(check));
  const rows = checked.toSorted((a, b) => b.count - a.count).map(({ line }) => line);
  const rest = policies.length > checked.length && h("p", {}, link(`${policies.length - checked.length} more are not checked here`, hrefOf(view, "access", view.scope)));
  return [tableOr(["Policy", "Violations", "Effect", "Where"], rows, "No policy applies, of those that you may see."), rest];
}

/** @param {string} title @param {Count[]} counts @param {(key: string) => import("./dom.js").Child} label */
function breakdown(title, counts, label) {
  const pair = (/** @type {import("./dom.js").Child} */ name, /** @type {number} */ count) => [h("dt", {}, name), h("dd", {}, count.toLocaleString())];
  const items = counts.slice(0, SHOWN).flatMap(({ key, count }) => pair(key === null ? "None" : label(key), count));
  const others = counts.slice(SHOWN);
  if (others.length > 0) items.push(...pair(counted(others.length, "other"), sum(others)));
  return h("div", { className: "card" }, h("h3", {}, title), h("dl", {}, ...items));
}

/** @param {View} view @param {AbortSignal} signal */
async function inventory(view, signal) {
  const [states, types, groups] = await Promise.all([
    countsOf(view.scope, "state", signal),
    countsOf(view.scope, "type", signal),
    view.name ? [] : countsOf(view.scope, "group", signal),
  ]);
  if (states.length === 0) return notice("There are no resources here.");
  const groupLink = (/** @type {string} */ key) => {
    const [name = "", subscription = view.subscription] = key.split("/").toReversed();
    return link(key, view.href("overview", name, { subscription }));
  };
  return [
    h("p", {}, link(counted(sum(states), "resource"), listHref(view, {}))),
    h(
      "div",
      { className: "breakdowns" },
      breakdown("By state", states, (key) => h("a", { href: listHref(view, { state: key }) }, state(key))),
      breakdown("By type", types, (type) => link(type, listHref(view, { type }))),
      groups.length > 0 && breakdown("By group", groups, groupLink),
    ),
  ];
}

/** @param {View} view @param {AbortSignal} signal */
async function latest(view, signal) {
  /** @type {import("./api.js").Page<import("./activity.js").Entry>} */
  const { value, nextLink } = await get(`${path(view.scope)}/activity?$top=${SHOWN}`, signal);
  return [activityTable(view, value, "Nothing has changed lately."), nextLink && link("See all activity", view.href("activity", view.name))];
}

/** @param {View} view */
export async function overview(view) {
  // A scope that is absent, or hidden from the user, fails the whole view.
  await get(`${path(view.scope)}/resources?$top=1`, view.signal);
  const quotas = async (/** @type {AbortSignal} */ signal) => quotasTable(view, view.scope, (await quotasAround(view, view.scope, signal)).slice(0, SHOWN));
  view.show(
    ...scopeHeading(view, "Overview of"),
    h("h2", {}, "Needs attention"),
    view.live((signal) => attention(view, signal), { every: 3000 }),
    h("h2", {}, "Policy violations"),
    view.live((signal) => brokenPolicies(view, signal), RARELY),
    h("h2", {}, "Inventory"),
    view.live((signal) => inventory(view, signal)),
    h("h2", {}, "Quotas"),
    view.live(quotas, SELDOM),
    h("h2", {}, "Latest changes"),
    view.live((signal) => latest(view, signal)),
  );
}
