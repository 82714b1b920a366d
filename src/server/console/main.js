// The frame of the console: signing in, navigation, and showing the view that the URL names.

import { access } from "./access.js";
import { activity } from "./activity.js";
import { SESSION, connection, gather, get, hasStatus, outage, persist, send, session, signIn, signOut } from "./api.js";
import { deletion } from "./deletion.js";
import { button, h, heading, link, notice, problem } from "./dom.js";
import { groups } from "./groups.js";
import { operations } from "./operations.js";
import { overview } from "./overview.js";
import { providers } from "./providers.js";
import { references } from "./references.js";
import { resource } from "./resource.js";
import { resources } from "./resources.js";
import { violations } from "./rules.js";
import { stack, stacks } from "./stacks.js";
import { staples } from "./staples.js";
import { subscriptions } from "./subscriptions.js";
import { View } from "./view.js";

/** @type {Map<string, (view: View) => Promise<void>>} */
const PAGES = new Map([
  ...Object.entries({ groups, resources, resource, operations, providers, deletion }),
  ...Object.entries({ overview, subscriptions, activity, access, violations, stacks, stack, references, staples }),
]);
const TABS = ["Overview", "Subscriptions", "Groups", "Resources", "Activity", "Access", "Stacks", "Operations", "Providers"];
const ACCOUNT_CHECK = 3000;

const [header, banner, main] = /** @type {[HTMLElement, HTMLElement, HTMLElement]} */ (
  ["header", "#banner", "main"].map((selector) => document.querySelector(selector))
);
let leaving = new AbortController();
/** What to tell of the link that opened this view. */
let remark = "";

/** Ends all that the present view does. */
function nextView() {
  leaving.abort();
  leaving = new AbortController();
  return new View(main, leaving.signal, showFailure);
}

function drawBanner() {
  const cause = outage();
  const warning = cause && notice(`Reconnecting… ${cause} What you see may be out of date.`, "busy");
  banner.replaceChildren(warning || (remark && notice(remark)));
  document.body.classList.toggle("offline", Boolean(cause));
}

/** @returns {Promise<void>} */
async function leave() {
  const view = nextView();
  try {
    await signOut();
  } catch (error) {
    return view.show(heading("You are still signed in"), problem(error), button("Try again", leave));
  }
  await navigate();
}

/** @param {View} view @param {AbortSignal} signal */
async function account(view, signal) {
  /** @type {[{principal: string}, import("./api.js").Page<{name: string}>]} */
  const [{ principal }, { value }] = await Promise.all([get("/whoami", signal), gather("/planes/radius", signal)]);
  const options = value.map(({ name }) => h("option", { defaultSelected: name === view.planeName }, name));
  const planes = h("select", { ariaLabel: "Plane" }, ...options);
  planes.onchange = () => (location.hash = `#/${encodeURIComponent(planes.value)}/groups`);
  const hasChoice = value.some(({ name }) => name !== view.planeName);
  return [hasChoice && planes, h("span", { className: "quiet" }, principal), session() && button("Sign out", leave)];
}

/** @param {View} view */
function drawHeader(view) {
  const tabs = TABS.map((title) => {
    const page = title.toLowerCase();
    return h("a", { href: view.href(page), ariaCurrent: page === (view.name ? "groups" : view.page) ? "page" : null }, title);
  });
  const who = view.live((signal) => account(view, signal), { every: ACCOUNT_CHECK, placeholder: "" });
  // What was there stays until the answer comes, so that the header does not jump.
  who.append(...(header.querySelector(".live")?.childNodes ?? []));
  header.replaceChildren(h("strong", {}, "ucp"), h("nav", {}, ...tabs), who);
}

/** A pasted token is traded for a session at once, and not kept. @param {string} token */
async function signInWith(token) {
  const [stray] = /[^!-~]/u.exec(token) ?? [];
  if (stray) throw new Error(`A token cannot contain the character [${stray}]. Paste it alone, without quotes.`);
  const issued = await send("/sessions/tickets", { method: "POST", headers: { authorization: `Bearer ${token}` } });
  await signIn((await issued.json()).ticket);
}

/** @param {unknown} cause */
function askToSignIn(cause) {
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  const form = h("form", { className: "bar filters" }, h("label", {}, "Token", token), h("button", {}, "Sign in"));
  form.onsubmit = (event) => {
    event.preventDefault();
    signInWith(token.value.trim()).then(navigate, askToSignIn);
  };
  const advice = notice("Run “ucp console” to open this page signed in, or paste a token. On a shared server, run “ucp login” first.");
  header.replaceChildren(h("strong", {}, "ucp"));
  nextView().show(heading("Sign in"), Boolean(cause) && problem(cause), advice, form);
  token.focus();
}

/** @param {unknown} error */
function showFailure(error) {
  // The feed has moved on while the tab slept.
  if (hasStatus(error, 410)) return void navigate();
  if (hasStatus(error, 401)) {
    const cause = remark || (session() && "Your session has ended.");
    remark = "";
    drawBanner();
    return askToSignIn(cause && new Error(cause));
  }
  const view = nextView();
  const title = hasStatus(error, 404) ? "Not found" : hasStatus(error, 403) ? "You may not see this" : "That did not work";
  const ways = h("div", { className: "bar" }, button("Try again", navigate), link("Back to the groups", view.href("groups")));
  drawHeader(view);
  view.show(heading(title), problem(error), ways);
}

/** A link that no longer works leaves the present session as it is. @param {View} view @param {string} ticket */
async function redeem(view, ticket) {
  view.query.delete("ticket");
  view.remember();
  try {
    await persist(view.signal, () => signIn(ticket));
  } catch (error) {
    if (!hasStatus(error, 401)) throw error;
    remark = "This link was used, or is too old. “ucp console” makes a new one.";
  }
}

async function navigate() {
  const view = nextView();
  const ticket = view.query.get("ticket");
  remark = "";
  try {
    view.show(notice("Loading…"));
    if (ticket) await redeem(view, ticket);
    drawBanner();
    drawHeader(view);
    main.focus();
    const page = view.page === "groups" && view.name ? resources : PAGES.get(view.page);
    if (!page) throw new Error("The console has no such page.");
    await page(view);
  } catch (error) {
    view.fail(error);
  }
}

connection.addEventListener("change", drawBanner);
addEventListener("hashchange", navigate);
// Another tab has signed in or out.
addEventListener("storage", (event) => event.key === SESSION && navigate());
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key === "/" && search instanceof HTMLElement && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    search.focus();
  }
});
await navigate();
