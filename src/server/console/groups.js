// The groups of a plane or subscription.

import { gather, path, quote } from "./api.js";
import { counted, h, heading, link, row, state, tableOr, tags, time } from "./dom.js";
import { scopeBar } from "./scopes.js";
import { groupTotals } from "./totals.js";
import { short } from "./view.js";

/**
 * @typedef {{id: string, name: string, tags: Record<string, string>, systemData: {createdAt: string, createdBy: string},
 *   properties: {provisioningState: string, deletion?: string}}} Group
 */

/** @param {import("./view.js").View} view @param {Group} group @param {string} total */
function describe(view, { id, name, properties, systemData, tags: own }, total) {
  const title = link(view.subscription ? name : short(id), view.groupHref(id));
  return row(title, state(properties.provisioningState), total, tags(own), time(systemData.createdAt), systemData.createdBy);
}

/** @param {import("./view.js").View} view */
export async function groups(view) {
  const search = h("input", { type: "search", value: view.query.get("search") ?? "", placeholder: "Press / to search" });
  search.oninput = () => {
    view.query.set("search", search.value);
    view.remember();
    view.refresh();
  };
  const pages = view.pager();
  const list = view.live(async (signal) => {
    const part = search.value.trim();
    const filter = part && `&$filter=${encodeURIComponent(`substringof(${quote(part)}, name)`)}`;
    /** @type {import("./api.js").Page<Group>} */
    const { value, nextLink } = await gather(`${path(view.home)}/resourcegroups?$top=${pages.wanted}${filter}`, signal, pages.wanted);
    const empty = part ? "No group has that in its name." : "There are no groups that you may see. “ucp group create NAME” makes one.";
    const totalOf = await groupTotals(view, signal);
    const rows = value.map((group) => describe(view, group, totalOf(group.id)));
    return [tableOr(["Name", "State", "Resources", "Tags", "Created", "By"], rows, empty), pages.footer(counted(value.length, "group"), nextLink)];
  });
  view.show(heading(view.inHome("Groups")), scopeBar(view), h("div", { className: "bar filters" }, h("label", {}, "Name", search)), list);
}
