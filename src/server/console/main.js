// The frame of the console: signing in, navigation, and showing the view that the URL names.

import { Refusal, gather, send, session, signIn, signOut } from "./api.js";
import { deletion } from "./deletion.js";
import { button, h, heading, link, notice, problem } from "./dom.js";
import { groups } from "./groups.js";
import { operations } from "./operations.js";
import { providers } from "./providers.js";
import { resource } from "./resource.js";
import { resources } from "./resources.js";
import { View } from "./view.js";

/** @type {Map<string, (view: View) => Promise<void>>} */
const PAGES = new Map(Object.entries({ groups, resources, resource, operations, providers, deletion }));
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
let leaving = new AbortController();

/** @param {View} view @returns {Promise<void>} */
async function leave(view) {
  try {
    await signOut();
  } catch (error) {
    return view.show(heading("You are still signed in"), problem(error), button("Try again", () => leave(view)));
  }
  await navigate();
}

/** @param {View} view */
async function drawHeader(view) {
  const tabs = ["Groups", "Resources", "Operations", "Providers"].map((title) => {
    const page = title.toLowerCase();
    return h("a", { href: view.href(page), ariaCurrent: page === view.page ? "page" : null }, title);
  });
  const planes = h("select", { ariaLabel: "Plane", hidden: true });
  planes.onchange = () => (location.hash = `#/${encodeURIComponent(planes.value)}/groups`);
  const who = session()?.principal;
  const account = who ? [h("span", { className: "quiet" }, who), button("Sign out", () => leave(view))] : [];
  document.querySelector("header")?.replaceChildren(h("strong", {}, "ucp"), h("nav", {}, ...tabs), planes, ...account);
  /** @type {import("./api.js").Page<{name: string}>} */
  const { value } = await gather("/planes", view.signal);
  planes.append(...value.map(({ name }) => h("option", { selected: name === view.planeName }, name)));
  planes.hidden = value.length < 2;
}

/** A pasted token is traded for a session at once, and not kept. @param {View} view @param {unknown} cause */
function askToSignIn(view, cause) {
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  const form = h("form", { className: "bar filters" }, h("label", {}, "Token", token), h("button", {}, "Sign in"));
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      const issued = await send("/sessions/tickets", { method: "POST", headers: { authorization: `Bearer ${token.value.trim()}` } });
      await signIn((await issued.json()).ticket);
      await navigate();
    } catch (error) {
      askToSignIn(view, error);
    }
  };
  view.show(heading("Sign in"), Boolean(cause) && problem(cause), notice("Run “ucp console” to open this page signed in, or paste a token."), form);
  token.focus();
}

async function navigate() {
  leaving.abort();
  leaving = new AbortController();
  const view = new View(main, leaving.signal);
  const [ticket, hadSession] = [view.query.get("ticket"), Boolean(session())];
  try {
    if (ticket) {
      view.query.delete("ticket");
      view.remember();
      await signIn(ticket);
    }
    view.show(notice("Loading…"));
    main.focus();
    const page = view.page === "groups" && view.name ? resources : PAGES.get(view.page);
    if (!page) throw new Error("The console has no such page.");
    await Promise.all([drawHeader(view), page(view)]);
  } catch (error) {
    if (view.signal.aborted) return;
    const status = error instanceof Refusal ? error.status : 0;
    // The feed has moved on while the tab slept.
    if (status === 410) return navigate();
    if (status === 401) return askToSignIn(view, ticket ? error : hadSession && new Error("Your session has ended."));
    const ways = h("div", { className: "bar" }, button("Try again", navigate), link("Back to the groups", view.href("groups")));
    view.show(heading(status === 404 ? "Not found" : "That did not work"), problem(error), ways);
  }
}

addEventListener("hashchange", navigate);
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key === "/" && search instanceof HTMLElement && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    search.focus();
  }
});
await navigate();
