// Staples, which put resources of forwarded planes into a group's inventory.

import { gather, get, path } from "./api.js";
import { counted, h, link, row, state, tableOr, time } from "./dom.js";
import { SELDOM, scopeHeading, stateOf } from "./scopes.js";

/**
 * @typedef {import("./view.js").View} View
 * @typedef {import("./scopes.js").Stored<{resourceId: string, deleteWithGroup: boolean}>} Staple
 */

/** Each row takes a request for its state. */
const PAGE = 25;

/** A stapled resource has no registered type, so it is read with its staple's API version. @param {View} view @param {AbortSignal} signal */
export async function stapledVersion(view, signal) {
  const staple = (await stateOf(view, view.name, signal)).item?.staple;
  return staple ? String((await get(path(staple), signal)).properties.apiVersion) : "";
}

/** @param {View} view @param {Staple} staple @param {AbortSignal} signal */
async function describe(view, { name, properties, systemData }, signal) {
  const { item } = await stateOf(view, properties.resourceId, signal);
  const resource = h("span", { className: "id" }, link(properties.resourceId, view.href("resource", properties.resourceId)));
  const listed = item ? state(item.provisioningState) : h("span", { className: "state quiet" }, "Not found there");
  const fate = properties.deleteWithGroup ? h("span", { className: "bad" }, "Is deleted too") : "Stays";
  return row(name, resource, listed, fate, time(systemData.createdAt), systemData.createdBy);
}

/** @param {View} view */
export async function staples(view) {
  const pages = view.pager(PAGE);
  const list = view.live(async (signal) => {
    /** @type {import("./api.js").Page<Staple>} */
    const { value, nextLink } = await gather(`${path(view.scope)}/providers/System.Resources/staples?$top=${PAGE}`, signal, pages.wanted);
    const rows = await Promise.all(value.map((staple) => describe(view, staple, signal)));
    const empty = "There are no staples. “ucp resource staple ID” puts a resource of a forwarded plane into a group.";
    return [tableOr(["Staple", "Resource", "State", "With the group", "Stapled", "By"], rows, empty), value.length > 0 && pages.footer(counted(value.length, "staple"), nextLink)];
  }, SELDOM);
  view.show(...scopeHeading(view, "Staples of"), list);
}
