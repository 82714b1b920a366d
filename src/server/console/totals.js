// Exact numbers of resources, which the server counts however long the list is.

import { gather, path } from "./api.js";
import { h } from "./dom.js";
import { groupOf, subscriptionOf } from "./view.js";

/** @typedef {{key: string | null, count: number}} Count */

/** The largest first. @param {string} scope @param {string} by @param {AbortSignal} signal @param {string} filter ready for a URL */
export async function countsOf(scope, by, signal, filter = "") {
  /** @type {import("./api.js").Page<Count>} */
  const { value } = await gather(`${path(scope)}/resources/counts?by=${by}&$top=1000&$filter=${filter}`, signal);
  return value.toSorted((a, b) => b.count - a.count);
}

/** @param {Count[]} counts */
export const sum = (counts) => counts.reduce((total, { count }) => total + count, 0);

/** How many resources each group of the view holds, by the group's ID. @param {import("./view.js").View} view @param {AbortSignal} signal */
export async function groupTotals(view, signal) {
  const counts = await countsOf(view.home, "group", signal);
  const totals = new Map(counts.map(({ key, count }) => [key?.toLowerCase(), count]));
  return (/** @type {string} */ id) => {
    const key = [!view.subscription && subscriptionOf(id), groupOf(id)].filter(Boolean).join("/");
    return (totals.get(key.toLowerCase()) ?? 0).toLocaleString();
  };
}

/** The total of a list, by state. @param {import("./view.js").View} view @param {() => string} filter */
export function totals(view, filter) {
  const draw = async (/** @type {AbortSignal} */ signal) => {
    const counts = await countsOf(view.scope, "state", signal, filter());
    const states = counts.map(({ key, count }) => `${count.toLocaleString()} ${key?.toLowerCase()}`);
    return counts.length > 0 && h("span", { className: "quiet" }, `Total: ${sum(counts).toLocaleString()} (${states.join(", ")})`);
  };
  return view.live(draw, { every: 3000, placeholder: "" });
}
