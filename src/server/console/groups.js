// The plane's groups.

import { gather, path } from "./api.js";
import { counted, h, heading, link, row, state, tableOr, tags, time } from "./dom.js";

/**
 * @typedef {{name: string, tags: Record<string, string>, systemData: {createdAt: string, createdBy: string},
 *   properties: {provisioningState: string, deletion?: string}}} Group
 */

const SHOWN = 200;

/** @param {import("./view.js").View} view */
export async function groups(view) {
  /** @type {import("./api.js").Page<Group>} */
  const { value: all } = await gather(`${path(view.plane)}/resourcegroups?$top=1000`, view.signal);
  const search = h("input", { type: "search", value: view.query.get("search") ?? "", placeholder: "Press / to search" });
  const list = h("div", {});
  const draw = () => {
    const found = all.filter((group) => group.name.toLowerCase().includes(search.value.trim().toLowerCase()));
    const rows = found.slice(0, SHOWN).map(({ name, properties, systemData, tags: own }) =>
      row(link(name, view.href("groups", name)), state(properties.provisioningState), tags(own), time(systemData.createdAt), systemData.createdBy),
    );
    const empty = all.length ? "No group has that in its name." : "There are no groups yet. Create one with “ucp group create NAME”.";
    const count = counted(found.length, "group") + (found.length > SHOWN ? `; search to see beyond the first ${SHOWN}` : "");
    list.replaceChildren(tableOr(["Name", "State", "Tags", "Created", "By"], rows, empty), h("p", { className: "quiet", role: "status" }, count));
  };
  search.oninput = () => {
    view.query.set("search", search.value);
    view.remember();
    draw();
  };
  draw();
  view.show(heading("Groups"), h("div", { className: "bar filters" }, h("label", {}, "Name", search)), list);
}
