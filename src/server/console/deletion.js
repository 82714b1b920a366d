// Deleting a group: the preview, each stateful resource confirmed by itself, and the progress.

import { get, path, pause, send } from "./api.js";
import { button, counted, h, heading, link, notice, problem, row, tableOr } from "./dom.js";
import { short } from "./view.js";

const SHOWN = 200;

/** Shows what would go, and resolves with the body of the DELETE once the user has agreed. @param {import("./view.js").View} view */
async function ask(view) {
  const response = await send(`${path(view.group)}?cascade=true&dryRun=true`, { method: "DELETE", signal: view.signal });
  /** @type {{count: number, resources: string[], records: string[], unnamedRecords: number, digest: string, undeclaredTypes: string[], blockers: import("./api.js").Problem[]}} */
  const { count, resources, records, unnamedRecords, digest, undeclaredTypes, blockers } = await response.json();
  const firm = blockers.filter(({ code }) => code !== "StatefulResourceProtected");
  const boxes = blockers.filter((blocker) => !firm.includes(blocker)).map(({ target }) => h("input", { type: "checkbox", value: target ?? "" }));
  const choices = boxes.map((box) => h("label", { className: "choice" }, box, ` Destroy ${short(box.value)} and its data`));
  const [name, submit] = [h("input", { autocomplete: "off" }), h("button", { className: "danger", disabled: true }, "Delete the group")];
  const form = h(
    "form",
    { oninput: () => (submit.disabled = name.value.toLowerCase() !== view.name.toLowerCase() || !boxes.every((box) => box.checked)) },
    boxes.length > 0 && h("div", {}, h("h2", {}, "These are stateful. Confirm each."), h("div", { className: "card" }, ...choices)),
    h("div", { className: "bar filters" }, h("label", {}, `Type ${view.name} to confirm`, name), submit, link("Keep it", view.href("groups", view.name))),
  );
  const unshown = Math.max(records.length - SHOWN, 0) + unnamedRecords;
  const others = [...records.slice(0, SHOWN).map(short), ...(unshown > 0 ? [`${unshown} not named here`] : [])];
  view.show(
    heading(`Delete ${view.name}`),
    ...firm.map(problem),
    ...undeclaredTypes.map((type) => notice(`${type} does not say whether it is stateful, so nothing protects its data.`, "busy")),
    firm.length === 0 && form,
    h("h2", {}, `${counted(count, "resource")} would be deleted`),
    tableOr([count > SHOWN ? `The first ${SHOWN}` : "Resource"], resources.slice(0, SHOWN).map((id) => row(link(short(id), view.href("resource", id)))), "The group has no resources."),
    others.length > 0 && tableOr(["Stacks, roles and webhooks that go too"], others.map((text) => row(text)), ""),
  );
  await new Promise((resolve) => (form.onsubmit = (event) => resolve(event.preventDefault())));
  submit.disabled = true;
  return { allowRemoval: boxes.map((box) => box.value), digest };
}

/** @param {import("./view.js").View} view */
export async function deletion(view) {
  /** @type {import("./groups.js").Group} */
  const { properties } = await get(path(view.group), view.signal);
  // Asking again for a deletion that is running would begin a new one if it had just ended.
  let url = `${path(view.plane)}/providers/System.Resources/locations/global/operationStatuses/${properties.deletion}`;
  if (!properties.deletion) {
    const body = JSON.stringify(await ask(view));
    url = (await send(`${path(view.group)}?cascade=true`, { method: "DELETE", body })).headers.get("azure-asyncoperation") ?? url;
  }
  let status = await get(url, view.signal);
  const [bar, words] = [h("progress", { max: 100, ariaLabel: "Deleted" }), h("p", { role: "status" })];
  const cancel = () => send(`${path(view.plane)}/operations/${status.name}/cancel`, { method: "POST" }).catch((error) => words.after(problem(error)));
  view.show(heading(`Deleting ${view.name}`, button("Stop deleting", cancel)), bar, words);
  for (; status.status === "InProgress"; status = await get(url, view.signal)) {
    bar.value = status.percentComplete ?? 0;
    words.textContent = status.properties ? `${counted(status.properties.remaining, "resource")} left` : "Waiting for writes in flight…";
    await pause(500, view.signal);
  }
  if (status.error) view.show(heading(`${view.name} was not deleted`), problem(status.error), link("Back to the group", view.href("groups", view.name)));
  else view.show(heading(`${view.name} is deleted`), notice("Its providers confirmed that everything in it is gone.", "good"), link("Back to the groups", view.href("groups")));
}
