// The registered providers, their types, and how each is doing.

import { gather, path } from "./api.js";
import { h, heading, link, notice, problem, row, tableOr, time, wording } from "./dom.js";

/** @typedef {import("./api.js").Provider} Provider */

/** @param {Provider} provider */
const instancesOf = ({ locations }) => Object.values(locations).flatMap(({ instances }) => instances ?? []);

/** What is wrong now. The server probes the addresses that it has called; of others, only the last call tells. @param {Provider} provider */
export function troubles(provider) {
  const instances = instancesOf(provider).filter(({ status }) => status !== "Unknown");
  const { lastError, lastErrorTime, lastSuccessTime } = provider.health;
  const hasLastCallFailed = Date.parse(lastErrorTime ?? "") > Date.parse(lastSuccessTime ?? "1970");
  if (instances.length === 0) return hasLastCallFailed ? [lastError?.message ?? "Its last call failed."] : [];
  const failing = instances.filter(({ status }) => status === "Failing");
  return failing.map(({ address, error }) => [address, error?.message].filter(Boolean).join(": "));
}

/** @param {Provider} provider */
export const isFailing = (provider) => troubles(provider).length > 0;

/** @param {Provider} provider */
function condition(provider) {
  const hasHealthy = instancesOf(provider).some(({ status }) => status === "Healthy");
  if (isFailing(provider)) return h("span", { className: "state bad" }, hasHealthy ? "Partly failing" : "Failing");
  const isBuiltIn = Object.values(provider.locations).some(({ servedBy }) => servedBy === "BuiltIn");
  if (isBuiltIn || hasHealthy) return h("span", { className: "state good" }, "Answering");
  return h("span", { className: "state quiet" }, "Not called since the server started");
}

/** A sweep is in the past, so its error is told as history. @param {Provider} provider */
function sweep({ lastSweep }) {
  if (!lastSweep) return [];
  const outcome = lastSweep.error ? ` failed: ${wording(lastSweep.error)}` : ` ${lastSweep.status.toLowerCase()}.`;
  return [" The sweep of ", time(lastSweep.endTime), outcome];
}

/** @param {import("./view.js").View} view @param {Provider} provider */
function describe(view, provider) {
  const { name, locations, resourceTypes, health } = provider;
  const rows = Object.entries(resourceTypes).map(([type, { apiVersions, stateful, replacedIf, description }]) => {
    const holdsData = stateful === undefined ? h("span", { className: "busy" }, "undeclared") : stateful ? "yes" : "no";
    const list = view.href("resources", "", { type: `${name}/${type}` });
    return row(link(type, list), Object.keys(apiVersions).join(", "), holdsData, replacedIf?.join(", "), description);
  });
  const [location] = Object.values(locations);
  const server = location?.address ?? location?.addresses?.join(", ") ?? { BuiltIn: "Built in", DefaultProvider: "The default provider" }[location?.servedBy ?? ""];
  const answered = health.lastSuccessTime ? ["Last answered ", time(health.lastSuccessTime), "."] : [];
  const failed = health.lastError ? [" A call last failed ", time(health.lastErrorTime), ` (${health.lastError.code}).`] : [];
  return h(
    "section",
    {},
    h("div", { className: "bar" }, h("h2", {}, name), condition(provider)),
    h("p", { className: "quiet" }, server && `${server}. `, ...answered, ...failed, ...sweep(provider)),
    ...troubles(provider).map((message) => problem({ message })),
    tableOr(["Type", "API versions", "Stateful", "Replaced if", "Description"], rows, "It has no types."),
  );
}

/** @param {import("./view.js").View} view */
export async function providers(view) {
  const list = view.live(async (signal) => {
    /** @type {import("./api.js").Page<Provider>} */
    const { value } = await gather(`${path(view.plane)}/providers`, signal);
    if (value.length === 0) return notice("No provider is registered. Add one with “ucp provider register -f MANIFEST”.");
    return value.map((provider) => describe(view, provider));
  });
  view.show(heading("Providers"), list);
}
