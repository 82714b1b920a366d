// The inventory of a group, subscription or plane. The server filters and pages it, and the feed keeps what is shown true.

import { follow, gather, get, hasStatus, may, path, pause } from "./api.js";
import { button, counted, h, heading, link, notice, problem, row, state, table, tags, time } from "./dom.js";
import { conditionsIn, filterOf, filtersFor } from "./filters.js";
import { isRecentFirst, listTarget, listTools } from "./listing.js";
import { scopeBar } from "./scopes.js";
import { groupOf, scopeOf, short } from "./view.js";

/**
 * @typedef {import("./api.js").Item} Item
 * @typedef {import("./view.js").View} View
 * @typedef {import("./filters.js").Condition} Condition
 */

const PAGE = 100;
/** Beyond this many rows, new resources wait to be asked for. */
const MAX_LIVE_ROWS = 1000;
const TYPING_PAUSE = 200;

/** Replaces the page of a group that was there a moment ago. A role goes with its group. @param {View} view @param {unknown} error */
function showGone(view, error) {
  const title = hasStatus(error, 404) ? `${view.name} is deleted` : `${view.name} is deleted, or you may no longer see it`;
  view.show(heading(title), link("Back to the groups", view.href("groups")));
}

/** What the group is doing, and what the user may do to it. @param {View} view @param {AbortSignal} signal */
async function controls(view, signal) {
  const live = h("span", { className: "state good online" }, "Live");
  if (!view.name) return live;
  // A role on some of its resources does not show the group's own record, so the list must tell whether it is there.
  if (!(await may("read", view.group, signal))) {
    await get(`${path(view.group)}/resources?$top=1`, signal);
    return live;
  }
  /** @type {[import("./groups.js").Group, boolean]} */
  const [{ properties }, mayDelete] = await Promise.all([get(path(view.group), signal), may("delete", view.group, signal)]);
  const href = view.href("deletion", view.name);
  if (properties.deletion) return [h("span", { className: "state busy" }, "Being deleted"), link("Follow the deletion", href)];
  return [live, mayDelete && h("a", { className: "button danger", href }, "Delete group…")];
}

/** @param {View} view */
export async function resources(view) {
  /** @type {import("./api.js").Page<import("./api.js").Provider>} */
  const providers = await gather(`${path(view.plane)}/providers`, view.signal);
  const filters = filtersFor(providers.value);
  const results = h("div", {});
  let search = new AbortController();
  let wasListed = false;

  /** @param {unknown} error */
  const fail = (error) => {
    if (hasStatus(error, 400)) return results.replaceChildren(problem(error));
    if (!view.name || !wasListed || !hasStatus(error, 403, 404)) return view.fail(error);
    search.abort();
    showGone(view, error);
  };
  const run = async (/** @type {number} */ delay) => {
    search.abort();
    search = new AbortController();
    const signal = AbortSignal.any([view.signal, search.signal]);
    try {
      if (delay) await pause(delay, signal);
      const list = new List(view, conditionsIn(filters, view.query), signal);
      results.replaceChildren(list.element);
      const cursor = await list.load();
      wasListed = true;
      view.refresh();
      await follow(view.scope, cursor, signal, (changes) => list.apply(changes));
    } catch (error) {
      if (!signal.aborted) fail(error);
    }
  };
  const fields = filters.map(({ name, label, placeholder, suggestions }) => {
    const input = h("input", { type: "search", placeholder, value: view.query.get(name) ?? "" });
    input.setAttribute("list", `${name}-suggestions`);
    input.oninput = () => {
      view.query.set(name, input.value.trim());
      view.remember();
      void run(TYPING_PAUSE);
    };
    const options = suggestions.map((value) => h("option", { value }));
    return h("label", {}, label, input, h("datalist", { id: `${name}-suggestions` }, ...options));
  });
  const beside = view.live((signal) => controls(view, signal).catch((error) => void fail(error)), { placeholder: "" });
  const tools = listTools(view, () => filterOf(conditionsIn(filters, view.query)), () => run(0));
  view.show(heading(view.name || view.inHome("All resources"), beside), scopeBar(view), h("div", { className: "bar filters" }, ...fields), tools, results);
  await run(0);
}

/** The results of one search. */
class List {
  /** @type {Map<string, HTMLTableRowElement>} */
  #rows = new Map();
  /** The latest word on each resource that changed while a page was on its way. @type {Map<string, Item | undefined>} */
  #overtaking = new Map();
  /** Matches that have changed, and are not among the rows. @type {Map<string, Item>} */
  #unshown = new Map();
  #body = h("tbody", {});
  #count = h("span", { className: "quiet", role: "status" }, "Searching…");
  #more = button("Show more", () => this.load().catch((error) => this.signal.aborted || this.view.fail(error)));
  #news = button("", () => this.#showNews());

  /** @param {View} view @param {Condition[]} conditions @param {AbortSignal} signal */
  constructor(view, conditions, signal) {
    this.view = view;
    this.conditions = conditions;
    this.signal = signal;
    /** @type {string | undefined} */
    this.nextLink = `${listTarget(view, filterOf(conditions))}&$top=${PAGE}`;
    this.table = table(["Name", ...(view.name ? [] : ["Group"]), "Type", "State", "Tags", "Changed"], this.#body);
    const hints = conditions.flatMap(({ hint }) => hint ?? []);
    this.empty = notice(conditions.length > 0 ? ["No resource matches these filters.", ...hints].join(" ") : "There are no resources here.");
    for (const part of [this.table, this.empty, this.#more, this.#news]) part.hidden = true;
    this.#news.className = "news";
    this.element = h("div", {}, this.#news, this.table, this.empty, h("div", { className: "bar" }, this.#count, this.#more));
  }

  /** Adds the next page, and returns its cursor. */
  async load() {
    this.#more.disabled = true;
    this.#overtaking.clear();
    /** @type {import("./api.js").Page<Item>} */
    const page = await gather(this.nextLink ?? "", this.signal, PAGE);
    this.#more.disabled = false;
    for (const item of page.value) {
      const key = item.id.toLowerCase();
      this.#place(key, this.#overtaking.has(key) ? this.#overtaking.get(key) : item);
    }
    this.nextLink = page.nextLink;
    this.#summarize();
    return page.cursor ?? "";
  }

  /** @param {import("./api.js").Change[]} changes */
  apply(changes) {
    for (const { type, data } of changes) {
      const key = data.id.toLowerCase();
      const isMatch = !type.endsWith(".deleted") && this.conditions.every(({ test }) => test(data));
      const hasRoom = (!this.nextLink || isRecentFirst(this.view)) && this.#rows.size < MAX_LIVE_ROWS;
      if (this.#more.disabled) this.#overtaking.set(key, isMatch ? data : undefined);
      if (!isMatch) this.#place(key, undefined);
      else if (hasRoom || this.#rows.has(key)) this.#place(key, data);
      else if (this.#unshown.size < MAX_LIVE_ROWS || this.#unshown.has(key)) this.#unshown.set(key, data);
      if (isMatch && isRecentFirst(this.view)) this.#body.prepend(this.#rows.get(key) ?? "");
    }
    this.#summarize();
  }

  #showNews() {
    for (const [key, item] of this.#unshown) {
      this.#place(key, item);
      this.#body.prepend(this.#rows.get(key) ?? "");
    }
    this.#summarize();
  }

  /** @param {string} key @param {Item | undefined} item nothing to take its row away */
  #place(key, item) {
    const old = this.#rows.get(key);
    this.#unshown.delete(key);
    if (!item) {
      old?.remove();
      this.#rows.delete(key);
      return;
    }
    const { view } = this;
    const home = item.staple ?? item.id;
    const groupCell = view.name ? [] : [groupOf(home) && link(short(scopeOf(home)), view.groupHref(home))];
    const name = link(item.name, view.href("resource", item.id));
    const made = row(name, ...groupCell, item.type, state(item.provisioningState), tags(item.tags), time(item.changedTime));
    // The link stays, as it may have the keyboard's focus.
    if (old) [...made.cells].slice(1).forEach((cell, index) => old.cells[index + 1]?.replaceWith(cell));
    else this.#rows.set(key, this.#body.appendChild(made));
  }

  #summarize() {
    const shown = this.#rows.size;
    const news = this.#unshown.size;
    this.table.hidden = shown === 0;
    this.empty.hidden = shown > 0 || Boolean(this.nextLink);
    this.#more.hidden = !this.nextLink;
    this.#news.hidden = news === 0;
    this.#news.textContent = `Show ${counted(news, "other resource")} that just changed`;
    this.#count.textContent = `${counted(shown, "resource")}${this.nextLink ? " so far" : ""}`;
  }
}
