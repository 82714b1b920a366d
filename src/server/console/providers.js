// The registered providers, their types, and how each has been doing.

import { gather, path } from "./api.js";
import { h, heading, link, notice, problem, row, tableOr, time } from "./dom.js";

/** @param {import("./view.js").View} view @param {import("./api.js").Provider} provider */
function describe(view, { name, locations, resourceTypes, health, lastSweep }) {
  const rows = Object.entries(resourceTypes).map(([type, { apiVersions, stateful, replacedIf, description }]) => {
    const holdsData = stateful === undefined ? h("span", { className: "busy" }, "undeclared") : stateful ? "yes" : "no";
    const list = `${view.href("resources")}?${new URLSearchParams({ type: `${name}/${type}` })}`;
    return row(link(type, list), Object.keys(apiVersions).join(", "), holdsData, replacedIf?.join(", "), description);
  });
  const [location] = Object.values(locations);
  const server = location?.address ?? { BuiltIn: "Built in", DefaultProvider: "The default provider" }[location?.servedBy ?? ""];
  const sweep = lastSweep ? [time(lastSweep.endTime), `: ${lastSweep.status}`] : ["never"];
  const isFailing = Date.parse(health.lastErrorTime ?? "") > Date.parse(health.lastSuccessTime ?? "1970");
  return h(
    "section",
    {},
    h("h2", {}, name),
    h("p", { className: "quiet" }, server && `${server} · `, "Last answered ", time(health.lastSuccessTime), " · Last swept ", ...sweep),
    isFailing && problem(health.lastError),
    lastSweep?.error && problem(lastSweep.error),
    tableOr(["Type", "API versions", "Stateful", "Replaced if", "Description"], rows, "It has no types."),
  );
}

/** @param {import("./view.js").View} view */
export async function providers(view) {
  /** @type {import("./api.js").Page<import("./api.js").Provider>} */
  const { value } = await gather(`${path(view.plane)}/providers`, view.signal);
  const empty = value.length === 0 && notice("No provider is registered. Add one with “ucp provider register -f MANIFEST”.");
  view.show(heading("Providers"), empty, ...value.map((provider) => describe(view, provider)));
}
