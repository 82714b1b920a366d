// What every view is given. All of a view's state is in the URL's fragment, so it can be bookmarked.

export class View {
  /** @param {HTMLElement} root @param {AbortSignal} signal ends when the user leaves the view */
  constructor(root, signal) {
    const [route = "", query] = location.hash.slice(1).split("?");
    const [, plane, page, name] = route.split("/").map(decodeURIComponent);
    this.root = root;
    this.signal = signal;
    this.planeName = plane || "local";
    this.page = page || "groups";
    this.name = name ?? "";
    this.query = new URLSearchParams(query);
    this.plane = `/planes/radius/${this.planeName}`;
    this.group = `${this.plane}/resourcegroups/${this.name}`;
  }

  /** @param {string} page */
  href(page, name = "") {
    return `#/${[this.planeName, page, name].filter(Boolean).map(encodeURIComponent).join("/")}`;
  }

  /** @param {...import("./dom.js").Child} children */
  show(...children) {
    this.signal.throwIfAborted();
    this.root.replaceChildren(...children.flatMap((child) => child || []));
  }

  /** Writes `query` back into the URL, without leaving the view. */
  remember() {
    const query = new URLSearchParams([...this.query].filter(([, value]) => value)).toString();
    history.replaceState(null, "", this.href(this.page, this.name) + (query && `?${query}`));
  }
}

/** @param {string} id */
export const groupOf = (id) => /^\/planes\/radius\/[^/]+\/resourcegroups\/([^/]+)/i.exec(id)?.[1];

/** An ID without its plane and keywords. @param {string} id */
export const short = (id) => id.replace(/^\/planes\/radius\/[^/]+\/(resourcegroups\/)?/i, "").replaceAll(/(^|\/)providers\//g, "$1");
