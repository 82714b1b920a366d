// Who has access to a scope or a resource, and which locks, policies, quotas and stacks apply to it.

import { may } from "./api.js";
import { counted, h, link, notice, row, tableOr, time } from "./dom.js";
import { policiesAround, quotasAround, quotasTable, typesOf } from "./rules.js";
import { SELDOM, recordsAround, scopeHeading, subjectOf, whereFrom } from "./scopes.js";
import { stacksAround, stacksTable } from "./stacks.js";

/**
 * @typedef {import("./view.js").View} View
 */

/**
 * A list whose rows are all at hand, of which a page at a time is drawn.
 * @template T
 * @param {View} view @param {string} noun @param {(signal: AbortSignal) => Promise<T[]>} load @param {(shown: T[]) => HTMLElement} draw
 */
function paged(view, noun, load, draw) {
  const pages = view.pager();
  return view.live(async (signal) => {
    const all = await load(signal);
    return [draw(all.slice(0, pages.wanted)), all.length > pages.wanted && pages.footer(counted(pages.wanted, noun), "more")];
  }, SELDOM);
}

/** @param {View} view @param {string} subject */
function roles(view, subject) {
  /** @param {import("./scopes.js").Stored<{principal: string, role: string}>} assignment */
  const describe = ({ id, properties, systemData }) =>
    row(properties.principal, properties.role, whereFrom(view, id, subject), time(systemData.lastModifiedAt), systemData.lastModifiedBy);
  return paged(
    view,
    "role",
    (signal) => recordsAround(view, "System.Authorization/roleAssignments", subject, signal),
    (all) => tableOr(["Principal", "Role", "Where", "Assigned", "By"], all.map(describe), "No role that you may see is assigned. The admin token always has access."),
  );
}

/** @param {View} view @param {string} subject */
function locks(view, subject) {
  /** @param {import("./scopes.js").Stored<{level: string, notes?: string}>} lock */
  const describe = ({ id, name, properties, systemData }) =>
    row(name, properties.level, whereFrom(view, id, subject), properties.notes, systemData.lastModifiedBy);
  return paged(
    view,
    "lock",
    (signal) => recordsAround(view, "System.Authorization/locks", subject, signal),
    (all) => tableOr(["Lock", "Level", "Where", "Notes", "By"], all.map(describe), "No lock applies, of those that you may see."),
  );
}

/** @param {View} view @param {string} subject */
function policies(view, subject) {
  /** @param {import("./rules.js").Policy} policy */
  const describe = ({ id, name, properties }) => {
    const rule = h("div", {}, h("code", {}, properties.rule), h("div", { className: "quiet" }, properties.message));
    return row(link(name, view.href("violations", view.name, { policy: id })), properties.effect, whereFrom(view, id, subject), typesOf(properties), rule);
  };
  return paged(
    view,
    "rule",
    (signal) => policiesAround(view, subject, signal),
    (all) => tableOr(["Policy", "Effect", "Where", "Types", "Rule"], all.map(describe), "No policy applies, of those that you may see."),
  );
}

/** @param {View} view */
export async function access(view) {
  const subject = subjectOf(view);
  const seesAll = await may("System.Authorization/roleAssignments/read", view.plane, view.signal);
  view.show(
    ...scopeHeading(view, "Access and rules of"),
    !seesAll && notice("This shows only what your roles let you read. Roles and rules of a wider scope may apply too.", "busy"),
    h("h2", {}, "Who has access"),
    roles(view, subject),
    h("h2", {}, "Locks"),
    locks(view, subject),
    h("h2", {}, "Policies"),
    policies(view, subject),
    h("h2", {}, "Quotas"),
    paged(view, "quota", (signal) => quotasAround(view, subject, signal), (all) => quotasTable(view, subject, all)),
    h("h2", {}, "Stacks"),
    paged(view, "stack", (signal) => stacksAround(subject, signal), (all) => stacksTable(view, all, "No stack manages it.")),
  );
}
