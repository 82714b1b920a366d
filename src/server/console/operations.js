// What is open, stuck or has recently failed.

import { gather, path } from "./api.js";
import { counted, h, heading, link, notice, row, state, tableOr, time, wording } from "./dom.js";
import { isRecord, scopeBar } from "./scopes.js";
import { short } from "./view.js";

/**
 * @typedef {{name: string, resourceId: string, kind: string, status: string, principal: string, startTime: string,
 *   attempts: number, lastError: import("./api.js").Problem | null, isOutdated?: boolean}} Operation
 */

const READ = 1000;
const MAX_CAUSES = 5;

/** @param {import("./view.js").View} view @param {Operation} operation */
function pageOf(view, { name, resourceId, kind }) {
  if (kind === "GroupDeletion") return view.groupHref(resourceId, "deletion", { operation: name, of: resourceId.toLowerCase() });
  if (kind === "Sweep") return view.href("providers");
  // That of a stapled resource has the ID of its staple.
  return isRecord(resourceId) ? view.groupHref(resourceId, "staples") : view.href("resource", resourceId);
}

/** @param {import("./api.js").Problem} error */
function explain(error) {
  const causes = (error.details ?? []).slice(0, MAX_CAUSES);
  const lines = causes.map((cause) => `${cause.target ? `${short(cause.target)}: ` : ""}${wording(cause)} (${cause.code})`);
  return h("div", {}, ...[`${wording(error)} (${error.code})`, ...lines].map((line) => h("div", {}, line)));
}

/** Those in trouble come first. @param {import("./view.js").View} view @param {Operation[]} all @param {string} empty */
export function operationsTable(view, all, empty) {
  const ordered = all.toSorted((a, b) => Number(!a.lastError) - Number(!b.lastError));
  const rows = ordered.map((operation) => {
    const { resourceId, kind, status, principal, startTime, attempts, lastError } = operation;
    const subject = link(short(resourceId), pageOf(view, operation));
    return row(subject, kind, state(status), lastError && explain(lastError), time(startTime), principal, String(attempts));
  });
  return tableOr(["Resource", "Kind", "Status", "Last error", "Started", "By", "Attempts"], rows, empty);
}

/** @param {import("./view.js").View} view */
export async function operations(view) {
  const pages = view.pager(READ);
  const list = view.live(async (signal) => {
    /** @type {import("./api.js").Page<Operation>} */
    const { value, nextLink } = await gather(`${path(view.home)}/operations?$top=${READ}`, signal, pages.wanted);
    const current = value.filter(({ isOutdated }) => !isOutdated);
    const outdated = value.length - current.length;
    return [
      operationsTable(view, current, "Nothing is open, and no failure of the last day still stands."),
      outdated > 0 && notice(`${counted(outdated, "operation")} that later work has overtaken ${outdated === 1 ? "is" : "are"} left out; “ucp operation list” has all.`),
      pages.footer(counted(current.length, "operation"), nextLink),
    ];
  });
  view.show(heading(view.inHome("Operations")), scopeBar(view), list);
}
