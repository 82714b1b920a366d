// Deleting a group: the preview, each stateful resource confirmed by itself, the progress and the result.

import { gather, get, hasStatus, may, mayPass, path, pause, persist, send } from "./api.js";
import { button, counted, h, heading, link, notice, problem, row, state, tableOr, time } from "./dom.js";
import { resourceLink } from "./scopes.js";
import { short } from "./view.js";

/**
 * @typedef {import("./view.js").View} View
 * @typedef {import("./api.js").Problem} Problem
 * @typedef {{count: number, resources: string[], records: string[], unnamedRecords: number, digest: string,
 *   undeclaredTypes: string[], blockers: Problem[], dangling: {value: {user: string, used: string}[], hidden: number}}} Preview
 * @typedef {{name: string, status: string, startTime: string, percentComplete?: number,
 *   properties?: {deleted: number, remaining: number}, error?: Problem}} Status
 */

const PROTECTED = "StatefulResourceProtected";
const SHOWN = 200;
const PROGRESS_CHECK = 500;

/** @param {View} view */
const backToGroup = (view) => link("Back to the group", view.href("groups", view.name));

/** @param {View} view @param {string[]} stateful */
function confirmation(view, stateful) {
  const boxes = stateful.map((value) => h("input", { type: "checkbox", value }));
  const choices = boxes.map((box) => h("label", { className: "choice" }, box, ` Destroy ${short(box.value)} and its data`));
  const name = h("input", { autocomplete: "off" });
  const submit = h("button", { className: "danger", disabled: true }, "Delete the group");
  const isConfirmed = () => name.value.toLowerCase() === view.name.toLowerCase() && boxes.every((box) => box.checked);
  return h(
    "form",
    { oninput: () => (submit.disabled = !isConfirmed()) },
    boxes.length > 0 && h("div", {}, h("h2", {}, "These are stateful. Confirm each."), h("div", { className: "card" }, ...choices)),
    h("div", { className: "bar filters" }, h("label", {}, `Type ${view.name} to confirm`, name), submit, link("Keep it", view.href("groups", view.name))),
  );
}

/** @param {View} view @param {Preview} preview */
function contents(view, { count, resources, records, unnamedRecords }) {
  const unshown = Math.max(records.length - SHOWN, 0) + unnamedRecords;
  const others = [...records.slice(0, SHOWN).map(short), ...(unshown > 0 ? [`${unshown} not named here`] : [])];
  const rows = resources.slice(0, SHOWN).map((id) => row(resourceLink(view, id)));
  return [
    h("h2", {}, `${counted(count, "resource")} would be deleted`),
    tableOr([count > SHOWN ? `The first ${SHOWN}` : "Resource"], rows, "The group has no resources."),
    others.length > 0 && tableOr(["Stacks, roles and webhooks that go too"], others.map((text) => row(text)), ""),
  ];
}

/** @param {View} view @param {Preview} preview */
function leftDangling(view, { dangling: { value, hidden } }) {
  const rows = value.slice(0, SHOWN).map(({ user, used }) => row(resourceLink(view, user), short(used)));
  const unnamed = value.length - rows.length + hidden;
  if (unnamed > 0) rows.push(row(`${unnamed} not named here`, ""));
  return rows.length > 0 && tableOr(["Resources elsewhere that would be left dangling", "What they use"], rows, "");
}

/**
 * Shows what would go, and resolves with the body of the DELETE once the user has agreed.
 * @param {View} view @param {unknown} refusal of the last try
 */
async function ask(view, refusal) {
  const response = await persist(view.signal, () => send(`${path(view.group)}?cascade=true&dryRun=true`, { method: "DELETE", signal: view.signal }));
  /** @type {Preview} */
  const preview = await response.json();
  const firm = preview.blockers.filter(({ code }) => code !== PROTECTED);
  const stateful = preview.blockers.filter(({ code }) => code === PROTECTED).map(({ target }) => target ?? "");
  const form = confirmation(view, stateful);
  const atRisk = stateful.length > 0 && tableOr(["Stateful resources, whose data would be destroyed"], stateful.map((id) => row(resourceLink(view, id))), "");
  view.show(
    heading(`Delete ${short(view.group)}`),
    Boolean(refusal) && problem(refusal),
    Boolean(refusal) && notice("The deletion did not begin. This is the group as it is now.", "busy"),
    ...firm.map(problem),
    ...preview.undeclaredTypes.map((type) => notice(`${type} does not say whether it is stateful, so nothing protects its data.`, "busy")),
    firm.length === 0 ? form : atRisk,
    leftDangling(view, preview),
    ...contents(view, preview),
  );
  await new Promise((resolve) => (form.onsubmit = (event) => resolve(event.preventDefault())));
  form.inert = true;
  return { allowRemoval: stateful, digest: preview.digest };
}

/** The group, or nothing if it has gone. A role goes with its group. @param {View} view @returns {Promise<import("./groups.js").Group | undefined>} */
const groupIfAny = (view) => get(path(view.group), view.signal).catch((error) => (hasStatus(error, 403, 404) ? undefined : Promise.reject(error)));

/** Returns the name of the deletion that is running or that the user begins; nothing if the group has gone meanwhile. @param {View} view */
async function begin(view) {
  /** @type {import("./groups.js").Group | undefined} */
  let group = await get(path(view.group), view.signal);
  let refusal;
  // After a lost reply, only the group can tell whether the deletion began.
  for (; group && !group.properties.deletion; group = await groupIfAny(view)) {
    const body = JSON.stringify(await ask(view, refusal));
    try {
      const response = await send(`${path(view.group)}?cascade=true`, { method: "DELETE", body });
      return /([^/?]+)(\?.*)?$/.exec(response.headers.get("azure-asyncoperation") ?? "")?.[1];
    } catch (error) {
      if (!mayPass(error) && !hasStatus(error, 409)) throw error;
      refusal = error;
    }
  }
  return group?.properties.deletion;
}

/** Follows a deletion to its end. @param {View} view @param {string} operation */
async function watch(view, operation) {
  const name = encodeURIComponent(operation);
  const url = `${path(view.plane)}/providers/System.Resources/locations/global/operationStatuses/${name}`;
  /** @type {Status} */
  let status = await get(url, view.signal);
  const bar = h("progress", { max: 100, ariaLabel: "Deleted" });
  const words = h("p", { role: "status" });
  const trouble = h("div", {});
  const stop = () =>
    send(`${path(view.plane)}/operations/${name}/cancel`, { method: "POST" }).catch((error) => trouble.replaceChildren(problem(error)));
  const mayStop = await may("delete", view.group, view.signal);
  view.show(heading(`Deleting ${view.name}`, mayStop && button("Stop deleting", stop)), bar, words, trouble);
  for (; status.status === "InProgress"; status = await get(url, view.signal)) {
    bar.value = status.percentComplete ?? 0;
    words.textContent = status.properties ? `${counted(status.properties.remaining, "resource")} left` : "Waiting for writes in flight…";
    await pause(PROGRESS_CHECK, view.signal);
  }
  return status;
}

/** For a user who may read the group, but not another's operation. Returns whether it is gone. @param {View} view @param {string} operation */
async function watchGroup(view, operation) {
  view.show(heading(`Deleting ${view.name}`), notice("Someone else began this deletion.", "busy"), remaining(view));
  for (; ; await pause(2 * PROGRESS_CHECK, view.signal)) {
    const group = await groupIfAny(view);
    if (group?.properties.deletion !== operation) return !group;
  }
}

/** Deletions that providers had accepted run on, so this list and the next are live. @param {View} view @param {string} since */
function gone(view, since) {
  const pages = view.pager();
  return view.live(async (signal) => {
    /** @type {import("./api.js").Page<{id: string, time: string}>} */
    const { value, nextLink } = await gather(`${path(view.group)}/activity?change=deleted&since=${encodeURIComponent(since)}`, signal, pages.wanted);
    const rows = value.map((change) => row(resourceLink(view, change.id), time(change.time)));
    return [tableOr(["Gone since the deletion began", "Time"], rows, "Nothing was deleted."), pages.footer(`${value.length} gone`, nextLink)];
  });
}

/** @param {View} view */
function remaining(view) {
  const pages = view.pager();
  return view.live(async (signal) => {
    /** @type {import("./api.js").Page<import("./api.js").Item>} */
    const { value, nextLink } = await gather(`${path(view.group)}/resources`, signal, pages.wanted);
    const rows = value.map((item) => row(resourceLink(view, item.id), state(item.provisioningState)));
    return [tableOr(["Still in the group", "State"], rows, "No resource is left in the group."), pages.footer(`${value.length} left`, nextLink)];
  });
}

/** @param {View} view @param {Status} [status] */
function showUnfinished(view, status) {
  const ways = h("div", { className: "bar" }, backToGroup(view));
  view.show(heading(`${view.name} was not deleted`), status && problem(status.error), status && gone(view, status.startTime), remaining(view), ways);
}

/** @param {View} view @param {string} text */
function showDeleted(view, text) {
  view.show(heading(`${view.name} is deleted`), notice(text, "good"), link("Back to the groups", view.href("groups")));
}

/** @param {View} view */
export async function deletion(view) {
  // Someone may have edited the group's name in the URL of an earlier deletion.
  const isOfThisGroup = view.query.get("of") === view.group.toLowerCase();
  const operation = (isOfThisGroup && view.query.get("operation")) || (await begin(view));
  if (!operation) return showDeleted(view, "The group is gone.");
  // So that a reload shows this deletion's result, and does not offer another.
  view.query.set("operation", operation);
  view.query.set("of", view.group.toLowerCase());
  view.remember();
  try {
    const status = await watch(view, operation);
    if (status.error) showUnfinished(view, status);
    else showDeleted(view, "Its providers confirmed that everything in it is gone.");
  } catch (error) {
    if (!hasStatus(error, 403) || !(await may("read", view.group, view.signal))) throw error;
    if (await watchGroup(view, operation)) showDeleted(view, "The group is gone, or you may no longer see it.");
    else showUnfinished(view);
  }
}
