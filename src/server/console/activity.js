// Who changed which resource or record, newest first.

import { gather, path } from "./api.js";
import { exportButton } from "./csv.js";
import { counted, h, link, row, tableOr, time } from "./dom.js";
import { hrefOf, isRecord, nameOf, scopeHeading, subjectOf, titleOf, typesAmong } from "./scopes.js";

/**
 * @typedef {import("./view.js").View} View
 * @typedef {{tags?: Record<string, string>, properties?: Record<string, unknown>, location?: string | null, provisioningState?: string, staple?: string}} State
 * @typedef {{time: string, principal: string, change: string, id: string, type: string, correlationId: string,
 *   before: State | null, after: State | null}} Entry
 */

/** When this many entries have arrived, the list begins again from the newest. */
const MAX_ARRIVED = 500;
const MAX_VALUE = 120;
const USUAL = new Set(["state=Succeeded", "location=global"]);
const RECORD_TYPES = ["Resources/resourceGroups", "Resources/stacks", "Authorization/roleAssignments", "Authorization/tokens", "Authorization/locks", "Authorization/policies", "Authorization/quotas"];

/** What an item or record says, by short names. @param {State | null} state */
function factsOf(state) {
  const { provisioningState = state?.provisioningState, ...properties } = state?.properties ?? {};
  const tags = Object.entries(state?.tags ?? {}).map(([name, value]) => /** @type {const} */ ([`tags.${name}`, value]));
  const all = [...Object.entries({ state: provisioningState, location: state?.location, ...properties }), ...tags];
  const given = all.filter(([, value]) => value !== undefined && value !== null);
  return new Map(given.map(([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)]));
}

/** What an update changed; else what was created or deleted, but for the usual. @param {Entry} entry */
function differences({ before, after }) {
  const [old, fresh] = [factsOf(before), factsOf(after)];
  if (!before || !after) {
    const facts = [...old, ...fresh].filter(([, value]) => !["", "[]", "{}"].includes(value));
    return facts.map(([name, value]) => `${name}=${value}`).filter((fact) => !USUAL.has(fact));
  }
  const changed = [...new Set([...old.keys(), ...fresh.keys()])].filter((name) => old.get(name) !== fresh.get(name));
  return changed.map((name) => `${name}: ${old.get(name) ?? "(none)"} → ${fresh.get(name) ?? "(none)"}`);
}

/** @param {View} view @param {Entry} entry */
function describe(view, entry) {
  const history = view.href("activity", "", { subscription: "", id: (entry.after ?? entry.before)?.staple ?? entry.id });
  const subject = link(titleOf(entry.id), isRecord(entry.id) || entry.change === "deleted" ? history : hrefOf(view, "resource", entry.id));
  const details = differences(entry).map((text) => h("div", { title: text }, text.length > MAX_VALUE ? `${text.slice(0, MAX_VALUE)}…` : text));
  const tone = { created: "good", deleted: "bad" }[entry.change] ?? "quiet";
  const principal = h("span", { title: `Correlation ID ${entry.correlationId}` }, entry.principal);
  return row(subject, h("span", { className: `state ${tone}` }, entry.change), principal, time(entry.time), details.length > 0 && h("div", { className: "details" }, ...details));
}

/** @param {View} view @param {Entry[]} entries @param {string} empty */
export const activityTable = (view, entries, empty) =>
  tableOr(["What", "Change", "By", "Time", "Details"], entries.map((entry) => describe(view, entry)), empty);

/** The activity as the view's URL narrows it, without a `$top`. @param {View} view @param {string[]} types */
function target(view, types) {
  const given = ["principal", "type", "change", "id", "since", "until"].map((name) => [name, view.query.get(name) ?? ""]);
  const query = new URLSearchParams(given.filter(([, value]) => value));
  // A type's last part is enough, if only one type has it.
  const [only, other] = types.filter((type) => nameOf(type).toLowerCase() === query.get("type")?.toLowerCase());
  if (only && !other) query.set("type", only);
  // A resource's history outlives its group, and so is asked of the plane.
  return `${path(query.has("id") ? view.plane : view.scope)}/activity?${query}`;
}

/** The entries of one question. After the first page, it asks only for what is newer, and for more of the older. */
class Entries {
  /** @type {import("./api.js").Page<Entry>} */
  #page = { value: [] };
  #question = "";

  /** @param {string} question @param {number} wanted @param {AbortSignal} signal */
  async load(question, wanted, signal) {
    const { value, cursor, nextLink } = this.#page;
    const isKnown = question === this.#question && value.length < wanted + MAX_ARRIVED;
    /** @type {import("./api.js").Page<Entry>} */
    const newer = await gather(`${question}&$top=100${isKnown ? `&after=${cursor}` : ""}`, signal, isKnown ? MAX_ARRIVED : wanted);
    if (isKnown && newer.nextLink) return this.#restart(question, wanted, signal);
    const page = isKnown ? { value: [...newer.value, ...value], cursor: newer.cursor, nextLink } : newer;
    if (page.nextLink && page.value.length < wanted) {
      /** @type {import("./api.js").Page<Entry>} */
      const older = await gather(page.nextLink, signal, wanted - page.value.length);
      page.value.push(...older.value);
      page.nextLink = older.nextLink;
    }
    this.#question = question;
    this.#page = page;
    return page;
  }

  /** @param {string} question @param {number} wanted @param {AbortSignal} signal @returns {Promise<import("./api.js").Page<Entry>>} */
  #restart(question, wanted, signal) {
    this.#question = "";
    return this.load(question, wanted, signal);
  }
}

/** The URL holds a time in UTC, and the field shows it in the user's zone. @param {string} utc */
function localTime(utc) {
  const date = new Date(utc);
  return Number.isNaN(date.getTime()) ? "" : new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

/** @param {View} view @param {string[]} types */
function filters(view, types) {
  /** @param {string} label @param {string} name @param {HTMLInputElement | HTMLSelectElement} input */
  const field = (label, name, input) => {
    const isTime = input.type === "datetime-local";
    const given = view.query.get(name) ?? "";
    input.value = isTime ? localTime(given) : given;
    input.oninput = () => {
      view.query.set(name, isTime && input.value ? new Date(input.value).toISOString() : input.value.trim());
      view.remember();
      view.refresh();
    };
    return h("label", {}, label, input);
  };
  const type = h("input", { type: "search", placeholder: "Any" });
  type.setAttribute("list", "types");
  const changes = ["", "created", "updated", "deleted"].map((value) => h("option", { value }, value || "Any"));
  return h(
    "div",
    { className: "bar filters" },
    field("By", "principal", h("input", { type: "search", placeholder: "Such as token:ci" })),
    field("Type", "type", type),
    field("Change", "change", h("select", {}, ...changes)),
    field("Since", "since", h("input", { type: "datetime-local" })),
    field("Until", "until", h("input", { type: "datetime-local" })),
    h("datalist", { id: "types" }, ...types.map((value) => h("option", { value }))),
  );
}

/** @type {Record<string, (entry: Entry) => string>} */
const COLUMNS = {
  Time: (entry) => entry.time,
  By: (entry) => entry.principal,
  Change: (entry) => entry.change,
  Type: (entry) => entry.type,
  ID: (entry) => entry.id,
  Details: (entry) => differences(entry).join("\n"),
  "Correlation ID": (entry) => entry.correlationId,
};

/** @param {View} view */
export async function activity(view) {
  /** @type {import("./api.js").Page<import("./api.js").Provider>} */
  const providers = await gather(`${path(view.plane)}/providers`, view.signal);
  const types = typesAmong(providers.value);
  types.push(...RECORD_TYPES.map((type) => `System.${type}`));
  const question = () => target(view, types);
  const pages = view.pager();
  const entries = new Entries();
  const list = view.live(async (signal) => {
    const { value, nextLink } = await entries.load(question(), pages.wanted, signal);
    const empty = "No change that is still kept matches. A principal is written in whole, such as token:ci.";
    return [activityTable(view, value, empty), value.length > 0 && pages.footer(counted(value.length, "change"), nextLink)];
  });
  const subject = view.query.get("id") && h("p", { className: "quiet id" }, subjectOf(view));
  view.show(...scopeHeading(view, "Activity of", exportButton(view, "activity", question, COLUMNS)), subject, filters(view, types), list);
}
