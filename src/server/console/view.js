// What every view is given: its place, and the one way to load, follow, retry and fail.
// All of a view's state is in the URL's fragment, so it can be bookmarked.

import { hasStatus, pause } from "./api.js";
import { button, h, notice, problem, redraw } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */

const PAGE = 100;
const EVERY = 2000;
/** Calls of `refresh` closer together than this are taken as one. */
const BETWEEN_DRAWS = 200;

/** A stray `%` stands for itself. @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** What the URL's fragment says. */
function place() {
  const [route = "", ...query] = location.hash.slice(1).split("?");
  const [, plane, page, name] = route.split("/").map(decoded);
  return { planeName: plane || "local", page: page || "groups", name: name ?? "", query: new URLSearchParams(query.join("?")) };
}

export class View {
  #refreshes = new EventTarget();

  /**
   * @param {HTMLElement} root @param {AbortSignal} signal ends when the user leaves the view
   * @param {(error: unknown) => void} fail replaces the whole view with an error
   */
  constructor(root, signal, fail) {
    const { planeName, page, name, query } = place();
    this.root = root;
    this.signal = signal;
    this.fail = (/** @type {unknown} */ error) => signal.aborted || fail(error);
    this.planeName = planeName;
    this.page = page;
    this.name = name;
    this.query = query;
    this.subscription = this.query.get("subscription") ?? "";
    this.plane = `/planes/radius/${this.planeName}`;
    /** The subscription that the view is in, or else the plane. */
    this.home = this.subscription ? `/subscriptions/${this.subscription}` : this.plane;
    this.group = `${this.home}/${this.subscription ? "resourceGroups" : "resourcegroups"}/${this.name}`;
    /** The group that the view names, or else its home. */
    this.scope = this.name ? this.group : this.home;
  }

  /** A link within the same plane and, unless `query` says otherwise, subscription. @param {string} page @param {Record<string, string>} query */
  href(page, name = "", query = {}) {
    const route = [this.planeName, page, name].filter(Boolean).map(encodeURIComponent).join("/");
    const given = Object.entries({ subscription: this.subscription, ...query }).filter(([, value]) => value);
    return `#/${route}${given.length > 0 ? `?${new URLSearchParams(given)}` : ""}`;
  }

  /** A link to a page about the group that `id` is, or is in. @param {string} id @param {Record<string, string>} query */
  groupHref(id, page = "groups", query = {}) {
    return this.href(page, groupOf(id), { subscription: subscriptionOf(id) ?? "", ...query });
  }

  /** The title of a page that a subscription narrows. @param {string} title */
  inHome(title) {
    return this.subscription ? `${title} in ${this.subscription}` : title;
  }

  /** @param {...Child} children */
  show(...children) {
    this.signal.throwIfAborted();
    this.root.replaceChildren(...children.flatMap((child) => child || []));
  }

  /** Writes `query` back into the URL, without leaving the view. */
  remember() {
    history.replaceState(null, "", this.href(this.page, this.name, Object.fromEntries(this.query)));
  }

  /**
   * A part of the page that keeps itself true. `draw` loads and builds it: at once, after each `refresh`, and `every`
   * so many milliseconds. Its failure is shown in its place, and tried again. It ends when it is taken off the page.
   * @param {(signal: AbortSignal) => Promise<Child | Child[]>} draw
   */
  live(draw, { every = EVERY, placeholder = "Loading…" } = {}) {
    const part = h("div", { className: "live" }, placeholder && notice(placeholder));
    this.#keepDrawing(part, draw, every).catch(this.fail);
    return part;
  }

  /** For a live list: how many items it is to gather, and a footer with a button that asks for more. */
  pager(step = PAGE) {
    const showMore = () => {
      pager.wanted += step;
      this.refresh();
    };
    const pager = {
      wanted: step,
      /** @param {string} count @param {string | undefined} nextLink */
      footer: (count, nextLink) =>
        h("div", { className: "bar" }, h("span", { className: "quiet" }, nextLink ? `${count} so far` : count), nextLink && button("Show more", showMore)),
    };
    return pager;
  }

  /** Draws every live part again now. */
  refresh() {
    this.#refreshes.dispatchEvent(new Event("refresh"));
  }

  /** @param {HTMLElement} part @param {(signal: AbortSignal) => Promise<Child | Child[]>} draw @param {number} every */
  async #keepDrawing(part, draw, every) {
    let wasShown = false;
    while (part.isConnected || !wasShown) {
      const round = new AbortController();
      const refreshed = new Promise((resolve) => this.#refreshes.addEventListener("refresh", resolve, { signal: round.signal }));
      let wait = every;
      try {
        redraw(part, [await draw(this.signal)].flat());
      } catch (error) {
        this.signal.throwIfAborted();
        if (hasStatus(error, 401)) throw error;
        redraw(part, [problem(error)]);
        wait = Math.min(every, 2 * EVERY);
      }
      wasShown ||= part.isConnected;
      const due = Number.isFinite(wait) ? [pause(wait, this.signal)] : [];
      await Promise.all([pause(BETWEEN_DRAWS, this.signal), Promise.race([refreshed, ...due])]);
      round.abort();
    }
  }
}

const HOME = /^\/(?:planes\/[^/]+\/[^/]+|subscriptions\/([^/]+))/i;
const GROUP = new RegExp(`${HOME.source}/resourcegroups/([^/]+)`, "i");

/** @param {string} id */
export const subscriptionOf = (id) => HOME.exec(id)?.[1];

/** The name of the group that `id` is, or is in. @param {string} id */
export const groupOf = (id) => GROUP.exec(id)?.[2];

/** The ID of the innermost group, subscription or plane that holds `id`. @param {string} id */
export const scopeOf = (id) => (GROUP.exec(id) ?? HOME.exec(id))?.[0] ?? id;

/** The plane of `id`, unless that is the one that is shown. @param {string} id */
function otherPlaneOf(id) {
  const plane = /^\/planes\/([^/]+\/[^/]+)/i.exec(id)?.[1];
  return plane?.toLowerCase() === `radius/${place().planeName}`.toLowerCase() ? undefined : plane;
}

/** An ID without its keywords, or the plane that is shown. @param {string} id */
export function short(id) {
  const inside = id.replace(HOME, "").replace(/^\/resourcegroups\//i, "/").replaceAll("/providers/", "/").slice(1);
  return [otherPlaneOf(id), subscriptionOf(id), inside].filter(Boolean).join("/") || id;
}
