// What is open, stuck or has recently failed.

import { gather, path, pause } from "./api.js";
import { h, heading, link, notice, row, state, tableOr, time } from "./dom.js";
import { groupOf, short } from "./view.js";

/**
 * @typedef {{resourceId: string, kind: string, status: string, principal: string, startTime: string,
 *   attempts: number, lastError: import("./api.js").Problem | null}} Operation
 */

const SHOWN = 1000;

/** @param {import("./view.js").View} view @param {Operation} operation */
function describe(view, { resourceId, kind, status, principal, startTime, attempts, lastError }) {
  const pages = new Map([["GroupDeletion", view.href("deletion", groupOf(resourceId))], ["Sweep", view.href("providers")]]);
  const errors = lastError ? [lastError, ...(lastError.details ?? []).slice(0, 5)] : [];
  const causes = errors.map(({ target, code, message }, index) => h("div", {}, `${index && target ? `${short(target)}: ` : ""}${message} (${code})`));
  const subject = link(short(resourceId), pages.get(kind) ?? view.href("resource", resourceId));
  return row(subject, kind, state(status), time(startTime), principal, String(attempts), h("div", {}, ...causes));
}

/** @param {import("./view.js").View} view */
export async function operations(view) {
  const list = h("div", {}, notice("Loading…"));
  view.show(heading("Operations"), list);
  for (let shown = ""; ; await pause(2000, view.signal)) {
    /** @type {import("./api.js").Page<Operation>} */
    const { value, nextLink } = await gather(`${path(view.plane)}/operations?$top=${SHOWN}`, view.signal, SHOWN);
    // Those in trouble come first.
    const rows = value.toSorted((a, b) => Number(!a.lastError) - Number(!b.lastError)).map((operation) => describe(view, operation));
    const columns = ["Resource", "Kind", "Status", "Started", "By", "Attempts", "Last error"];
    const fresh = tableOr(columns, rows, "Nothing is open, and nothing has failed in the last day.");
    if (fresh.textContent === shown) continue;
    shown = fresh.textContent ?? "";
    const focused = document.activeElement?.getAttribute("href");
    list.replaceChildren(fresh, nextLink ? notice("There are more; “ucp operation list” shows all.") : "");
    [...list.querySelectorAll("a")].find((anchor) => anchor.getAttribute("href") === focused)?.focus();
  }
}
