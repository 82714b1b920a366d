// The subscriptions, each a team's own scope, in which the user has a role.

import { gather } from "./api.js";
import { counted, heading, link, row, tableOr, tags, time } from "./dom.js";
import { SELDOM } from "./scopes.js";
import { countsOf, sum } from "./totals.js";

/** Each row takes a request for its total. */
const PAGE = 25;

/** @param {import("./view.js").View} view */
export async function subscriptions(view) {
  const pages = view.pager(PAGE);
  const list = view.live(async (signal) => {
    /** @type {import("./api.js").Page<import("./scopes.js").Stored<unknown>>} */
    const { value, nextLink } = await gather(`/subscriptions?$top=${PAGE}`, signal, pages.wanted);
    const rows = value.map(async ({ id, name, tags: own, systemData }) => {
      const to = (/** @type {string} */ page) => `#/local/${page}?${new URLSearchParams({ subscription: name })}`;
      const total = sum(await countsOf(id, "state", signal)).toLocaleString();
      return row(link(name, to("overview")), link("Its groups", to("groups")), link(total, to("resources")), tags(own), time(systemData.createdAt), systemData.createdBy);
    });
    const empty = "There are no subscriptions that you may see. “ucp subscription create NAME” makes one.";
    const all = tableOr(["Name", "Groups", "Resources", "Tags", "Created", "By"], await Promise.all(rows), empty);
    return [all, value.length > 0 && pages.footer(counted(value.length, "subscription"), nextLink)];
  }, SELDOM);
  view.show(heading("Subscriptions"), list);
}
