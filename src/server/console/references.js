// What uses what, around one resource or in a scope: as a picture, and as a list.

import { get, path } from "./api.js";
import { counted, h, notice, row, tableOr } from "./dom.js";
import { picture } from "./picture.js";
import { SELDOM, hrefOf, isWithin, keyOf, nameOf, resourceLink, scopeHeading, subjectOf, typeOf } from "./scopes.js";
import { scopeOf, short } from "./view.js";

/**
 * @typedef {import("./view.js").View} View
 * @typedef {{user: string, used: string, missing: boolean}} Reference
 * @typedef {{value: Reference[], hidden: number, isPartial: boolean}} Graph
 */

const MOST_DRAWN = 150;
/** Around a resource, each neighbour takes a request. */
const MOST_ASKED = 40;

/** @param {string} scope @param {number} wanted @param {AbortSignal} signal @returns {Promise<Graph>} */
async function within(scope, wanted, signal) {
  /** @type {Graph} */
  const graph = { value: [], hidden: 0, isPartial: false };
  /** @type {string | undefined} */
  let query = "";
  while (query !== undefined && graph.value.length < wanted) {
    /** @type {{value: Reference[], hidden: number, truncated?: boolean, nextLink?: string}} */
    const page = await get(`${path(scope)}/references${query}`, signal);
    graph.value.push(...page.value);
    graph.hidden += page.hidden;
    graph.isPartial ||= Boolean(page.truncated);
    query = page.nextLink && new URL(page.nextLink).search;
  }
  return { ...graph, isPartial: graph.isPartial || query !== undefined };
}

/** All that a resource uses and all that uses it, nearest first. @param {View} view @param {string} id @param {AbortSignal} signal @returns {Promise<Graph>} */
async function around(view, id, signal) {
  /** @type {Graph} */
  const graph = { value: [], hidden: 0, isPartial: false };
  const steps = [{ id, goesDown: true, goesUp: true }];
  const seen = new Set([`true${keyOf(id)}`, `false${keyOf(id)}`]);
  const visit = (/** @type {string} */ next, /** @type {boolean} */ goesDown) => {
    const name = `${goesDown}${keyOf(next)}`;
    if (seen.has(name)) return;
    seen.add(name);
    if (steps.length < MOST_ASKED) steps.push({ id: next, goesDown, goesUp: !goesDown });
    else graph.isPartial = true;
  };
  for (const step of steps) {
    /** @type {{uses: string[], usedBy: string[], hidden: number, missing?: string[], truncated?: boolean, nextLink?: string}} */
    const found = await get(`${path(view.plane)}/references?resourceId=${encodeURIComponent(step.id)}`, signal);
    const missing = new Set(found.missing?.map(keyOf));
    for (const used of step.goesDown ? found.uses : []) {
      graph.value.push({ user: step.id, used, missing: missing.has(keyOf(used)) });
      if (!missing.has(keyOf(used)) && isWithin(used, view.plane)) visit(used, true);
    }
    for (const user of step.goesUp ? found.usedBy : []) {
      graph.value.push({ user, used: step.id, missing: missing.has(keyOf(step.id)) });
      visit(user, false);
    }
    if (step.id === id) graph.hidden = found.hidden;
    graph.isPartial ||= Boolean(step.goesUp && found.nextLink) || Boolean(step.goesDown && found.truncated);
  }
  return graph;
}

/** @param {View} view @param {string} subject @param {Reference[]} all */
function draw(view, subject, all) {
  const missing = new Set(all.filter((reference) => reference.missing).map(({ used }) => keyOf(used)));
  const ids = new Map(all.flatMap(({ user, used }) => [user, used]).map((id) => [keyOf(id), id]));
  const boxes = [...ids].map(([key, id]) => {
    const elsewhere = keyOf(scopeOf(id)) === keyOf(scopeOf(subject)) ? "" : ` in ${short(scopeOf(id))}`;
    const detail = `${missing.has(key) ? "Missing: " : ""}${nameOf(typeOf(id))}${elsewhere}`;
    const className = missing.has(key) ? "missing" : key === keyOf(subject) ? "subject" : "";
    return { key, title: nameOf(id), detail, href: hrefOf(view, "references", id), className };
  });
  return h("div", { className: "picture", tabIndex: 0 }, picture(boxes, all.map(({ user, used }) => [keyOf(user), keyOf(used)])));
}

/** @param {View} view */
export async function references(view) {
  const subject = subjectOf(view);
  const pages = view.pager(MOST_DRAWN);
  const part = view.live(async (signal) => {
    const graph = await (scopeOf(subject) === subject ? within(subject, pages.wanted, signal) : around(view, subject, signal));
    const all = [...new Map(graph.value.map((reference) => [`${keyOf(reference.user)} ${keyOf(reference.used)}`, reference])).values()];
    const rows = all.slice(0, pages.wanted).map(({ user, used, missing }) => row(resourceLink(view, user), resourceLink(view, used), missing && h("span", { className: "state bad" }, "Missing")));
    return [
      graph.hidden > 0 && notice(`Not shown: ${counted(graph.hidden, "reference")} to or from what you may not read.`, "busy"),
      (graph.isPartial || all.length > MOST_DRAWN) && notice("There are more references than the picture shows. Choose a resource to see those around it.", "busy"),
      all.length > 0 && draw(view, subject, all.slice(0, MOST_DRAWN)),
      tableOr(["Resource", "Uses", "State"], rows, "There are no references. A resource uses another if its properties hold that one's ID."),
      all.length >= pages.wanted && pages.footer(counted(rows.length, "reference"), "more"),
    ];
  }, SELDOM);
  view.show(...scopeHeading(view, "References of"), part);
}
