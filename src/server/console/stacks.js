// Stacks: the list of them, and one stack's members, revisions and outputs.

import { gather, get, hasStatus, path } from "./api.js";
import { counted, facts, h, heading, link, notice, row, state, tableOr, time } from "./dom.js";
import { SELDOM, hrefOf, isRecord, isWithin, nameOf, resourceLink, scopeBar, scopeHeading, stateOf } from "./scopes.js";
import { scopeOf, short } from "./view.js";

/**
 * @typedef {import("./view.js").View} View
 * @typedef {{key: string, id: string, dependsOn?: string[], pending?: string}} Member
 * @typedef {import("./scopes.js").Stored<{members: Member[], source: string, digest: string, status: string}>} Stack
 * @typedef {{number: number, status: string, source: string, description: string, createdAt: string, createdBy: string,
 *   content?: string | {outputs?: Record<string, unknown> | null}}} Revision
 */

const STACKS = "providers/System.Resources/stacks";
const MOST_LISTED = 1000;
/** Each member takes a request for its state. */
const MEMBERS_AT_ONCE = 25;

/** The stacks in a scope, or those that manage a resource. @param {string} subject @param {AbortSignal} signal */
export async function stacksAround(subject, signal) {
  const scope = scopeOf(subject);
  /** @type {import("./api.js").Page<Stack>} */
  const { value } = await gather(`${path(scope)}/${STACKS}`, signal, MOST_LISTED);
  return value.filter(({ properties }) => scope === subject || properties.members.some(({ id }) => isWithin(subject, id)));
}

/** @param {View} view @param {Stack[]} all @param {string} empty */
export function stacksTable(view, all, empty) {
  const rows = all.map(({ id, name, properties: { status, members, source }, systemData }) =>
    row(link(name, view.groupHref(id, "stack", { stack: name })), short(scopeOf(id)), state(status), members.length.toLocaleString(), source, time(systemData.lastModifiedAt), systemData.lastModifiedBy),
  );
  return tableOr(["Stack", "Group", "Status", "Members", "Source", "Changed", "By"], rows, empty);
}

/** @param {View} view */
export async function stacks(view) {
  const pages = view.pager();
  const list = view.live(async (signal) => {
    /** @type {import("./api.js").Page<Stack>} */
    const { value, nextLink } = await gather(`${path(view.scope)}/${STACKS}`, signal, pages.wanted);
    const empty = "There are no stacks that you may see. “ucp stack apply” makes one.";
    return [stacksTable(view, value, empty), value.length > 0 && pages.footer(counted(value.length, "stack"), nextLink)];
  }, { every: 5000 });
  view.show(...scopeHeading(view, "Stacks of"), list);
}

/** What the inventory, or the record itself, says of a member now. @param {View} view @param {Member} member @param {AbortSignal} signal */
async function stateOfMember(view, { id, pending }, signal) {
  const absent = h("span", { className: `state ${pending ? "busy" : "bad"}` }, pending ? "Not made yet" : "Missing");
  try {
    if (isRecord(id)) return state((await get(path(id), signal)).properties.provisioningState);
    const { item } = await stateOf(view, id, signal);
    return item ? state(item.provisioningState) : absent;
  } catch (error) {
    if (hasStatus(error, 403)) return "You may not see it";
    if (hasStatus(error, 404)) return absent;
    throw error;
  }
}

/** @param {View} view @param {string} id */
function summary(view, id) {
  const pages = view.pager(MEMBERS_AT_ONCE);
  return view.live(async (signal) => {
    /** @type {Stack} */
    const { properties, systemData } = await get(path(id), signal);
    const { status, source, digest, members } = properties;
    const rows = members.slice(0, pages.wanted).map(async (member) => {
      return row(member.key, resourceLink(view, member.id), await stateOfMember(view, member, signal), member.dependsOn?.join(", "));
    });
    return [
      facts({ Status: state(status), Source: source, Digest: digest, Changed: time(systemData.lastModifiedAt), By: systemData.lastModifiedBy }),
      h("h2", {}, `Members (${members.length.toLocaleString()})`),
      tableOr(["Key", "Resource", "State", "Depends on"], await Promise.all(rows), "It has no members."),
      rows.length < members.length && pages.footer(counted(rows.length, "member"), "more"),
    ];
  }, { every: 5000 });
}

/** Those of the last apply that succeeded. @param {string} id @param {Revision[]} revisions @param {AbortSignal} signal */
async function outputs(id, revisions, signal) {
  const last = revisions.find(({ status }) => status === "Succeeded");
  if (!last) return notice("None of these revisions has succeeded, so there are no outputs.");
  /** @type {Revision} */
  const { content } = await get(`${path(id)}/revisions/${last.number}`, signal);
  if (typeof content === "string") return notice(`Revision ${last.number} is stored compressed. “ucp stack outputs ${nameOf(id)}” shows its outputs.`);
  const rows = Object.entries(content?.outputs ?? {}).map(([name, value]) => row(name, h("code", {}, typeof value === "string" ? value : JSON.stringify(value))));
  return tableOr([`Output of revision ${last.number}`, "Value"], rows, "It has no outputs.");
}

/** @param {View} view @param {string} id */
function history(view, id) {
  const pages = view.pager();
  return view.live(async (signal) => {
    /** @type {import("./api.js").Page<Revision>} */
    const { value, nextLink } = await gather(`${path(id)}/revisions`, signal, pages.wanted);
    const rows = value.map(({ number, status, description, source, createdAt, createdBy }) => row(String(number), state(status), description, source, time(createdAt), createdBy));
    return [
      h("h2", {}, "Outputs"),
      await outputs(id, value, signal),
      h("h2", {}, "Revisions"),
      tableOr(["Revision", "Status", "Description", "Source", "Applied", "By"], rows, "It has no revisions. Its next apply adds one."),
      nextLink && pages.footer(counted(value.length, "revision"), nextLink),
    ];
  }, SELDOM);
}

/** @param {View} view */
export async function stack(view) {
  const id = `${view.group}/${STACKS}/${view.query.get("stack")}`;
  await get(path(id), view.signal);
  view.show(heading(`Stack ${nameOf(id)}`, link("Who changed it", hrefOf(view, "activity", id))), scopeBar(view), summary(view, id), history(view, id));
}
