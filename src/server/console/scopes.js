// Scopes: what lies above and below one, and the links between the pages about it.

import { gather, get, path } from "./api.js";
import { h, heading, link } from "./dom.js";
import { groupOf, scopeOf, short, subscriptionOf } from "./view.js";

/** @typedef {import("./view.js").View} View */

/**
 * @template Properties
 * @typedef {{id: string, name: string, tags: Record<string, string>, properties: Properties,
 *   systemData: {createdAt: string, createdBy: string, lastModifiedAt: string, lastModifiedBy: string}}} Stored
 */

/** For parts that take many requests to draw. */
export const SELDOM = { every: 10_000 };
const GROUP_PAGES = { overview: "Overview", groups: "Inventory", activity: "Activity", access: "Access and rules", stacks: "Stacks", references: "References", staples: "Staples" };
const RESOURCE_PAGES = { resource: "Details", activity: "Activity", access: "Access and rules", references: "References" };

/** A subscription lies in the plane `local`. @param {string} id */
export const keyOf = (id) => (subscriptionOf(id) ? `/planes/radius/local${id}` : id).toLowerCase();

/** Whether `id` is `scope` or lies below it. @param {string} id @param {string} scope */
export const isWithin = (id, scope) => `${keyOf(id)}/`.startsWith(`${keyOf(scope)}/`);

/** What a record, such as a lock, stands on. @param {string} id */
export const ownerOf = (id) => id.slice(0, id.toLowerCase().lastIndexOf("/providers/"));

/** @param {string} id */
export const nameOf = (id) => id.split("/").pop() ?? id;

/** `Namespace/type`, with a further part for each level of children. @param {string} id of a resource or record */
export function typeOf(id) {
  const [namespace, ...rest] = /.*\/providers\/([^/]+\.[^/]+\/.*)/i.exec(id)?.[1]?.split("/") ?? [];
  return [namespace, ...rest.filter((_, index) => index % 2 === 0)].join("/");
}

/** Whether `ucp` itself stores it, so that the inventory does not list it. @param {string} id */
export const isRecord = (id) => scopeOf(id) === id || /^system\./i.test(typeOf(id));

/** The resource that a view is about, or else its scope. @param {View} view */
export const subjectOf = (view) => (view.page === "resource" ? view.name : view.query.get("id")) || view.scope;

/** A link to a page about a scope or a resource. @param {View} view @param {string} page @param {string} id */
export function hrefOf(view, page, id) {
  if (page === "resource") return view.href(page, id, { subscription: subscriptionOf(id) ?? "" });
  return view.groupHref(id, page, { id: scopeOf(id) === id ? "" : id });
}

/** @param {string} id */
export const titleOf = (id) => (scopeOf(id) === id && !groupOf(id) && !subscriptionOf(id) ? `plane ${nameOf(id)}` : short(id));

/** A record has no page of its own, so its link leads to its activity. @param {View} view @param {string} id */
export const resourceLink = (view, id) => link(short(id), hrefOf(view, isRecord(id) ? "activity" : "resource", id));

/**
 * A resource's row in the inventory, and its operations.
 * @param {View} view @param {string} id @param {AbortSignal} signal
 * @returns {Promise<{item: import("./api.js").Item | null, operations: import("./operations.js").Operation[]}>}
 */
export const stateOf = (view, id, signal) => get(`${path(view.plane)}/resources/state?resourceId=${encodeURIComponent(id)}`, signal);

/** @param {import("./api.js").Provider[]} providers */
export const typesAmong = (providers) =>
  providers.flatMap(({ name, resourceTypes }) =>
    Object.entries(resourceTypes).flatMap(([type, { childTypes = [] }]) => [`${name}/${type}`, ...childTypes.map((child) => `${name}/${type}/${child}`)]),
  );

/** The links to the other pages about a group or a resource, and to the scopes above it. @param {View} view */
export function scopeBar(view) {
  const subject = subjectOf(view);
  const subscription = subscriptionOf(subject);
  const isResource = scopeOf(subject) !== subject;
  const scopes = [view.plane, subscription && `/subscriptions/${subscription}`, groupOf(subject) && scopeOf(subject)];
  const above = scopes.flatMap((id) => (id && keyOf(id) !== keyOf(subject) ? [id] : []));
  const trail = above.flatMap((id, index) => [index === 0 ? "In " : " / ", link(nameOf(id), hrefOf(view, "overview", id))]);
  const pages = isResource ? (isRecord(subject) || !isWithin(subject, view.plane) ? {} : RESOURCE_PAGES) : groupOf(subject) ? GROUP_PAGES : {};
  const tabs = Object.entries(pages).map(([page, title]) =>
    h("a", { href: hrefOf(view, page, subject), ariaCurrent: page === view.page ? "page" : null }, title),
  );
  return above.length > 0 && h("div", { className: "bar scope" }, h("nav", { ariaLabel: nameOf(subject) }, ...tabs), h("span", { className: "quiet" }, ...trail));
}

/** @param {View} view @param {string} what @param {...import("./dom.js").Child} beside */
export function scopeHeading(view, what, ...beside) {
  const subject = subjectOf(view);
  return [heading(`${what} ${subject === view.plane ? titleOf(subject) : nameOf(subject)}`, ...beside), scopeBar(view)];
}

/**
 * The records of a type that the user may read and that bear on `subject`: inherited ones, its own, and those below it.
 * @template Properties
 * @param {View} view @param {string} type @param {string} subject @param {AbortSignal} signal
 * @returns {Promise<Stored<Properties>[]>}
 */
export async function recordsAround(view, type, subject, signal) {
  /** @type {import("./api.js").Page<Stored<Properties>>} */
  const { value } = await gather(`${path(view.plane)}/providers/${type}?$top=1000`, signal);
  const around = value.filter(({ id }) => isWithin(subject, ownerOf(id)) || isWithin(id, subject));
  const depth = (/** @type {string} */ id) => keyOf(id).split("/").length;
  return around.toSorted((a, b) => depth(a.id) - depth(b.id));
}

/** Where a record stands, as seen from `subject`. @param {View} view @param {string} id @param {string} subject */
export function whereFrom(view, id, subject) {
  const owner = ownerOf(id);
  if (keyOf(owner) === keyOf(subject)) return "Here";
  return h("span", {}, isWithin(subject, owner) ? "Inherited from " : "Only on ", link(titleOf(owner), hrefOf(view, "access", owner)));
}
