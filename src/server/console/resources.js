// The inventory of a group or plane. The server filters and pages it, and the feed keeps what is shown true.

import { follow, gather, path } from "./api.js";
import { button, counted, h, heading, link, notice, problem, row, state, table, tags, time } from "./dom.js";
import { groupOf } from "./view.js";

/**
 * @typedef {import("./api.js").Item} Item
 * @typedef {{filter: string, test: (item: Item) => boolean}} Condition
 */

const PAGE = 100;
/** Beyond this many rows, new resources wait for a reload. */
const MAX_LIVE_ROWS = 1000;

/** @param {string} text */
const quote = (text) => `'${text.replaceAll("'", "''")}'`;
/** @param {string} a @param {string} b */
const same = (a, b) => a.toLowerCase() === b.toLowerCase();

/** Each filter, as the server applies it to lists and as this page applies it to events. */
const FILTERS = Object.entries(
  /** @satisfies {Record<string, [string, string, (text: string) => Condition]>} */ ({
    search: ["Name", "Press / to search", (text) => ({
      filter: `substringof(${quote(text)}, name)`,
      test: (item) => item.name.toLowerCase().includes(text.toLowerCase()),
    })],
    type: ["Type", "Any", (text) => ({ filter: `resourceType eq ${quote(text)}`, test: (item) => same(item.type, text) })],
    state: ["State", "Any", (text) => ({
      filter: `provisioningState eq ${quote(text)}`,
      test: (item) => same(item.provisioningState, text),
    })],
    tag: ["Tag", "name or name=value", (text) => {
      const [, name = "", value] = /^([^=]*)(?:=(.*))?$/s.exec(text) ?? [];
      return {
        filter: `tagName eq ${quote(name)}${value === undefined ? "" : ` and tagValue eq ${quote(value)}`}`,
        test: (item) => Object.entries(item.tags).some(([n, v]) => same(n, name) && (value ?? v) === v),
      };
    }],
  }),
);

/** @param {import("./view.js").View} view */
export async function resources(view) {
  /** @type {import("./api.js").Page<import("./api.js").Provider>} */
  const providers = await gather(`${path(view.plane)}/providers`, view.signal);
  /** @type {Record<string, string[]>} */
  const suggestions = {
    type: providers.value.flatMap(({ name, resourceTypes }) => Object.keys(resourceTypes).map((type) => `${name}/${type}`)),
    state: ["Succeeded", "Failed", "Canceled", "Accepted", "Provisioning", "Updating", "Deleting"],
  };
  const [results, live] = [h("div", {}), h("span", { role: "status" })];
  let search = new AbortController();

  // Settles only by failing, which takes the whole view to its error.
  await new Promise((_, fail) => {
    const run = (/** @type {number} */ delay) => {
      search.abort();
      search = new AbortController();
      const signal = AbortSignal.any([view.signal, search.signal]);
      setTimeout(() => showResults(view, results, live, signal).catch((error) => signal.aborted || fail(error)), delay);
    };
    const fields = FILTERS.map(([name, [label, placeholder]]) => {
      const input = h("input", { type: "search", placeholder, value: view.query.get(name) ?? "" });
      input.setAttribute("list", `${name}-suggestions`);
      input.oninput = () => {
        view.query.set(name, input.value.trim());
        view.remember();
        run(200);
      };
      const options = (suggestions[name] ?? []).map((value) => h("option", { value }));
      return h("label", {}, label, input, h("datalist", { id: `${name}-suggestions` }, ...options));
    });
    const remove = view.name && h("a", { className: "button danger", href: view.href("deletion", view.name) }, "Delete group…");
    view.show(heading(view.name || "All resources", live, remove), h("div", { className: "bar filters" }, ...fields), results);
    run(0);
  });
}

/** @param {import("./view.js").View} view @param {HTMLElement} results @param {HTMLElement} live @param {AbortSignal} signal */
async function showResults(view, results, live, signal) {
  const scope = view.name ? view.group : view.plane;
  const conditions = FILTERS.flatMap(([name, [, , condition]]) => [view.query.get(name)].flatMap((text) => (text ? [condition(text)] : [])));
  const filter = encodeURIComponent(conditions.map(({ filter }) => `(${filter})`).join(" and "));
  /** @type {Map<string, HTMLTableRowElement>} */
  const rows = new Map();
  /** The latest word on each resource that changed while a page was on its way. @type {Map<string, Item | undefined>} */
  const overtaking = new Map();
  /** @type {string | undefined} */
  let nextLink = `${path(scope)}/resources?$top=${PAGE}&$filter=${filter}`;
  let hasUnshown = false;

  const body = h("tbody", {});
  const list = table(["Name", ...(view.name ? [] : ["Group"]), "Type", "State", "Tags", "Changed"], body);
  const empty = notice(conditions.length ? "No resource matches these filters." : "Nothing is here yet. Create something with “ucp resource create”.");
  const [count, more] = [h("span", { className: "quiet", role: "status" }, "Searching…"), button("Show more", () => load().catch((error) => signal.aborted || results.append(problem(error))))];

  /** @param {string} key @param {Item | undefined} item */
  const place = (key, item) => {
    const old = rows.get(key);
    if (!item) return void (old?.remove(), rows.delete(key));
    const group = groupOf(item.id);
    const groupCell = view.name ? [] : [group && link(group, view.href("groups", group))];
    const made = row(link(item.name, view.href("resource", item.id)), ...groupCell, item.type, state(item.provisioningState), tags(item.tags), time(item.changedTime));
    // The link stays, as it may have the keyboard's focus.
    if (old) [...made.cells].slice(1).forEach((cell, index) => old.cells[index + 1]?.replaceWith(cell));
    else rows.set(key, body.appendChild(made));
  };
  const summarize = () => {
    [list.hidden, empty.hidden, more.hidden] = [rows.size === 0, rows.size > 0 || Boolean(nextLink), !nextLink];
    count.textContent = `${counted(rows.size, "resource")}${nextLink ? " so far" : ""}${hasUnshown ? "; reload to see newer ones" : ""}`;
  };
  const load = async () => {
    more.disabled = true;
    overtaking.clear();
    /** @type {import("./api.js").Page<Item>} */
    const page = await gather(nextLink ?? "", signal, PAGE).finally(() => (more.disabled = false));
    page.value.forEach((item) => place(item.id.toLowerCase(), item));
    overtaking.forEach((item, key) => rows.has(key) && place(key, item));
    nextLink = page.nextLink;
    summarize();
    return page.cursor ?? "";
  };

  signal.throwIfAborted();
  list.hidden = empty.hidden = more.hidden = true;
  results.replaceChildren(list, empty, h("div", { className: "bar" }, count, more));
  const onChanges = (/** @type {import("./api.js").Change[]} */ changes) => {
    for (const { type, data } of changes) {
      const key = data.id.toLowerCase();
      const item = !type.endsWith(".deleted") && conditions.every(({ test }) => test(data)) ? data : undefined;
      if (more.disabled) overtaking.set(key, item);
      if (rows.has(key) || (!nextLink && rows.size < MAX_LIVE_ROWS)) place(key, item);
      else hasUnshown ||= type.endsWith(".created") && Boolean(item);
    }
    summarize();
  };
  await follow(scope, await load(), signal, onChanges, (isLive) => {
    Object.assign(live, { className: `state ${isLive ? "good" : "busy"}`, textContent: isLive ? "Live" : "Reconnecting…" });
  });
}
