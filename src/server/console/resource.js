// One resource: as the inventory and its provider have it, and its history.

import { follow, gather, get, hasStatus, path, send } from "./api.js";
import { counted, facts, h, heading, link, notice, problem, row, state, tableOr, tags, time } from "./dom.js";
import { operationsTable } from "./operations.js";
import { isWithin, nameOf, scopeBar, stateOf, typeOf } from "./scopes.js";
import { withoutSecrets } from "./secrets.js";
import { stapledVersion } from "./staples.js";
import { groupOf, scopeOf } from "./view.js";

/** @typedef {import("./view.js").View} View */

/** The provider is asked, and the history read, only when the resource changes. */
const ON_CHANGE = { every: Infinity };

/** @param {View} view @param {AbortSignal} signal */
async function summary(view, signal) {
  const { item, operations } = await stateOf(view, view.name, signal);
  const current = operations.filter(({ isOutdated }) => !isOutdated);
  const work = current.length > 0 && operationsTable(view, current, "");
  if (!item) return [notice("It is not in the inventory: it was deleted, or has not been made."), work];
  const listed = facts({
    State: state(item.provisioningState),
    Type: item.type,
    Location: item.location,
    Tags: tags(item.tags),
    Created: time(item.createdTime),
    Changed: time(item.changedTime),
  });
  return [listed, work];
}

/** Providers tell of a failure in several places. @param {any} body */
function failure({ provisioningError, error, properties }) {
  if (!/^(failed|canceled)$/i.test(properties?.provisioningState)) return null;
  const places = [provisioningError, error, properties.provisioningError, properties.error, properties.status?.error, properties.status];
  const cause = places.find((place) => typeof place?.message === "string");
  return cause ? problem({ message: `It failed: ${cause.message}` }) : notice("This answer gives no reason. If an operation failed in the last day, its error is above.");
}

/** As the server sorts them: by their numbers, and each after its previews. @param {string[]} versions */
function newest(versions) {
  const order = (/** @type {string} */ version) => `${version.replace(/\d+/g, (digits) => digits.padStart(10, "0"))}~`;
  return versions.toSorted((a, b) => (order(a) < order(b) ? -1 : 1)).pop();
}

/** @param {View} view @param {AbortSignal} signal */
async function fromProvider(view, signal) {
  const [namespace = "", type = ""] = typeOf(view.name).split("/");
  const isStapled = !isWithin(view.name, view.plane);
  /** @type {Pick<import("./api.js").Provider, "resourceTypes">} */
  const { resourceTypes } = isStapled ? { resourceTypes: {} } : await get(`${path(view.plane)}/providers/${encodeURIComponent(namespace)}`, signal);
  const declared = Object.entries(resourceTypes).find(([name]) => name.toLowerCase() === type.toLowerCase())?.[1];
  const version = declared?.defaultApiVersion ?? newest(Object.keys(declared?.apiVersions ?? {})) ?? (await stapledVersion(view, signal));
  try {
    // Sent once, since a 503 here may be the provider's failure and not the server's.
    const response = await send(`${path(view.name)}?api-version=${encodeURIComponent(version)}`, { signal });
    const shown = await response.json().catch(() => Promise.reject(new Error("The provider’s answer is not JSON.")));
    const body = withoutSecrets(shown, declared);
    return [failure(body), h("div", { className: "card", tabIndex: 0 }, h("pre", {}, JSON.stringify(body, null, 2)))];
  } catch (error) {
    if (hasStatus(error, 404)) return notice("The provider does not have this resource.");
    throw error;
  }
}

/** @param {View} view */
function history(view) {
  const pages = view.pager();
  return view.live(async (signal) => {
    /** @type {import("./api.js").Page<import("./api.js").Change>} */
    const { value, nextLink } = await gather(`${path(view.plane)}/history?resourceId=${encodeURIComponent(view.name)}`, signal, pages.wanted);
    const rows = value.map(({ time: when, type, data, principal, correlationid }) =>
      row(time(when), type.split(".").pop(), state(data.provisioningState), principal, correlationid),
    );
    const list = tableOr(["Time", "Change", "State", "By", "Correlation ID"], rows, "No change of it is recent enough to be kept.");
    return [list, value.length > 0 && pages.footer(counted(value.length, "change"), nextLink)];
  }, ON_CHANGE);
}

/** @param {View} view */
export async function resource(view) {
  const id = view.name;
  const group = groupOf(id);
  if (!id.startsWith("/")) throw new Error(`“${id}” is not the ID of a resource.`);
  const { cursor } = await get(`${path(view.plane)}/changes`, view.signal);
  view.show(
    heading(nameOf(id), group && link(`Group ${group}`, view.groupHref(id))),
    scopeBar(view),
    h("p", { className: "quiet" }, id),
    view.live((signal) => summary(view, signal)),
    h("h2", {}, "From the provider"),
    view.live((signal) => fromProvider(view, signal), { ...ON_CHANGE, placeholder: "Asking the provider…" }),
    h("h2", {}, "History"),
    history(view),
  );
  const onChanges = (/** @type {import("./api.js").Change[]} */ changes) => {
    if (changes.some(({ data }) => data.id.toLowerCase() === id.toLowerCase())) view.refresh();
  };
  // A stapled resource lies in another plane, but its changes are in this one's feed.
  const scopes = isWithin(id, view.plane) ? [scopeOf(id), view.plane] : [view.plane];
  for (const scope of scopes) {
    try {
      return await follow(scope, cursor, view.signal, onChanges);
    } catch (error) {
      // The history of a resource outlives its group, which may be made again.
      if (!hasStatus(error, 400, 403, 404)) throw error;
    }
  }
}
