// One resource: as its provider has it, and its history.

import { Refusal, follow, gather, get, path } from "./api.js";
import { h, heading, link, notice, problem, row, state, tableOr, tags, time } from "./dom.js";
import { groupOf } from "./view.js";

/** @param {import("./view.js").View} view */
async function fromProvider(view) {
  const [namespace = "", type = ""] = view.name.split("/providers/").pop()?.split("/") ?? [];
  try {
    /** @type {import("./api.js").Provider} */
    const { resourceTypes } = await get(`${path(view.plane)}/providers/${encodeURIComponent(namespace)}`, view.signal);
    const declared = Object.entries(resourceTypes).find(([name]) => name.toLowerCase() === type.toLowerCase())?.[1];
    const version = declared?.defaultApiVersion ?? Object.keys(declared?.apiVersions ?? {}).pop() ?? "";
    const body = await get(`${path(view.name)}?api-version=${encodeURIComponent(version)}`, view.signal);
    return h("div", { className: "card", tabIndex: 0 }, h("pre", {}, JSON.stringify(body, null, 2)));
  } catch (error) {
    return error instanceof Refusal && error.status === 404 ? notice("The provider does not have this resource.") : problem(error);
  }
}

/** @param {import("./api.js").Change} latest */
function facts({ type, data }) {
  /** @type {[string, import("./dom.js").Child][]} */
  const pairs = [
    ["State", type.endsWith(".deleted") ? "Deleted" : state(data.provisioningState)],
    ["Type", data.type],
    ["Location", data.location],
    ["Tags", tags(data.tags)],
    ["Created", time(data.createdTime)],
  ];
  return h("div", { className: "card" }, h("dl", {}, ...pairs.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)])));
}

/** @param {import("./view.js").View} view */
export async function resource(view) {
  const [id, group] = [view.name, groupOf(view.name)];
  if (!id.toLowerCase().startsWith(`${view.plane.toLowerCase()}/`)) throw new Error("That is not a resource of this plane.");
  const { cursor } = await get(`${path(view.plane)}/changes`, view.signal);
  const [summary, history, body] = [h("div", {}), h("div", {}), h("div", {}, notice("Asking the provider…"))];
  let latest = 0;
  const draw = async () => {
    const turn = ++latest;
    /** @type {import("./api.js").Page<import("./api.js").Change>} */
    const { value } = await gather(`${path(view.plane)}/history?resourceId=${encodeURIComponent(id)}`, view.signal, 1);
    if (turn !== latest) return;
    const rows = value.map((change) => row(time(change.time), change.type.split(".").pop(), state(change.data.provisioningState), change.principal, change.correlationid));
    summary.replaceChildren(value[0] ? facts(value[0]) : "");
    history.replaceChildren(tableOr(["Time", "Change", "State", "By", "Correlation ID"], rows, "No change of it is recent enough to be kept."));
    void fromProvider(view).then((answer) => turn === latest && body.replaceChildren(answer));
  };
  await draw();
  const title = heading(id.split("/").pop() ?? id, group && link(`Group ${group}`, view.href("groups", group)));
  view.show(title, h("p", { className: "quiet" }, id), summary, h("h2", {}, "History"), history, h("h2", {}, "From the provider"), body);
  await follow(group ? `${view.plane}/resourcegroups/${group}` : view.plane, cursor, view.signal, (changes) => {
    if (changes.some(({ data }) => data.id.toLowerCase() === id.toLowerCase())) draw().catch((error) => history.replaceChildren(problem(error)));
  }).catch((error) => {
    // The history of a resource outlives its group.
    if (error.status !== 404) throw error;
  });
}
