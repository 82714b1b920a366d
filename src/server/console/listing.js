// What stands above a list of resources: its total, its order, and its export.

import { path } from "./api.js";
import { exportButton } from "./csv.js";
import { h } from "./dom.js";
import { totals } from "./totals.js";
import { groupOf, subscriptionOf } from "./view.js";

/** @typedef {import("./view.js").View} View */

const ORDERS = { "": "By ID", recent: "Last changed first" };

/** @type {Record<string, (item: import("./api.js").Item) => string | null | undefined>} */
const COLUMNS = {
  Name: (item) => item.name,
  Type: (item) => item.type,
  Subscription: (item) => subscriptionOf(item.staple ?? item.id),
  Group: (item) => groupOf(item.staple ?? item.id),
  Location: (item) => item.location,
  State: (item) => item.provisioningState,
  Tags: (item) => JSON.stringify(item.tags),
  Created: (item) => item.createdTime,
  Changed: (item) => item.changedTime,
  ID: (item) => item.id,
};

/** @param {View} view */
export const isRecentFirst = (view) => view.query.get("order") === "recent";

/** The view's list of resources, without a `$top`. @param {View} view @param {string} filter ready for a URL */
export const listTarget = (view, filter) => `${path(view.scope)}/resources?$filter=${filter}${isRecentFirst(view) ? "&$orderby=changedTime%20desc" : ""}`;

/** @param {View} view @param {() => string} filter @param {() => void} onReorder */
export function listTools(view, filter, onReorder) {
  const options = Object.entries(ORDERS).map(([value, title]) => h("option", { value, selected: value === view.query.get("order") }, title));
  const order = h("select", { ariaLabel: "Order" }, ...options);
  order.onchange = () => {
    view.query.set("order", order.value);
    view.remember();
    onReorder();
  };
  const csv = exportButton(view, `${view.name || "all"}-resources`, () => listTarget(view, filter()), COLUMNS);
  return h("div", { className: "bar tools" }, totals(view, filter), order, csv);
}
