// What the console shows while things change and fail around it.
import assert from "node:assert/strict";
import { test } from "node:test";

import { G, P, Stage, database, eventually, listen, refusal, widget } from "./stage.mjs";

const pageOf = (id) => `resource/${encodeURIComponent(id)}`;
const rowsOf = (page) => page.locator("tbody tr");
const many = (count, make) => Promise.all(Array.from({ length: count }, (_, number) => make(number)));
const operationsOf = async (stage) => (await (await stage.call("GET", `${P}/operations`)).json()).value;

/** Makes the provider accept writes of `id`, and answer their polls with what `poll` returns. */
function runLong({ provider }, id, poll) {
  const url = `http://127.0.0.1:${provider.port}${P}/providers/Acme.Shop/locations/global/operationStatuses/1?api-version=2025-01-01`;
  return (call) => {
    if (call.id.includes("/operationStatuses/")) return poll();
    if (call.id !== id || call.method === "GET") return undefined;
    const accepted = call.method === "PUT" ? { ...provider.answer(call, "Updating"), status: 201 } : { status: 202 };
    return { ...accepted, headers: { "azure-asyncoperation": url, "retry-after": "1" } };
  };
}

const status = (word, error) => ({ status: 200, body: { status: word, error } });

async function confirmDeletion(page) {
  await page.getByLabel("Type g1 to confirm").fill("g1");
  for (const box of await page.getByRole("checkbox").all()) await box.check();
  await page.press("Delete the group");
}

test("providers show their present state, and a sweep's error as past", async (t) => {
  const stage = await Stage.new(t);
  await stage.put(widget("a"));
  const page = await stage.open("providers");
  await page.see("Answering");
  stage.provider.server.close().closeAllConnections();
  await page.see("Failing");
  await assert.rejects(stage.cli("provider sync Acme.Shop"));
  await page.see(/The sweep of .* failed/);
  await page.picture("providers");
  await listen(t, stage.provider.server, stage.provider.port);
  await page.see("Answering");
  assert.equal(await page.getByRole("alert").count(), 0);

  await page.go("operations");
  await page.see("Sweep");
  await stage.cli("provider sync Acme.Shop");
  await page.see("Nothing is open");
});

test("a deletion and the operations outlast a restart", async (t) => {
  const stage = await Stage.new(t);
  await stage.put(widget("a"));
  let outcome = "InProgress";
  stage.provider.script = runLong(stage, widget("a"), () => status(outcome));
  const [page, operations] = [await stage.open("deletion/g1"), await stage.open("operations")];
  await confirmDeletion(page);
  await operations.see("GroupDeletion");
  await page.see("Stop deleting");
  await stage.kill();
  await Promise.all([page.see("Reconnecting…"), operations.see("Reconnecting…")]);
  await page.picture("reconnecting");
  stage.provider.resources.clear();
  outcome = "Succeeded";
  await stage.start();
  await page.see("g1 is deleted");
  await operations.see("Nothing is open");
  await Promise.all([page.lose("Reconnecting…"), operations.lose("Reconnecting…")]);
  await page.reload();
  await page.see("g1 is deleted");
});

test("a stopped deletion tells what went and what remains", async (t) => {
  const stage = await Stage.new(t);
  await Promise.all([stage.put(database("orders")), stage.put(database("slow"))]);
  stage.provider.script = runLong(stage, database("slow"), () => status("InProgress"));
  const page = await stage.open("deletion/g1");
  await confirmDeletion(page);
  await page.see("1 resource left");
  await page.press("Stop deleting");
  const table = (title) => page.getByRole("table").filter({ hasText: title });
  await table("Gone since").getByText("databases/orders").waitFor();
  await table("Still in the group").getByText("databases/slow").waitFor();
  await page.picture("stopped");
});

test("a group that someone else deletes is seen to go", async (t) => {
  const stage = await Stage.new(t);
  await stage.put(widget("a"));
  let outcome = "InProgress";
  stage.provider.script = runLong(stage, widget("a"), () => status(outcome));
  const [admin, reader] = [await stage.open("groups/g1"), await stage.open("groups/g1", await stage.token("r", "Reader"))];
  await Promise.all([admin.see("Live"), reader.see("Live")]);
  await stage.cli("group delete g1 --yes --no-wait");
  await admin.see("Being deleted");
  await reader.getByRole("link", { name: "Follow the deletion" }).click();
  await reader.see("Deleting g1");
  assert.doesNotMatch(await reader.words(), /Stop deleting/);
  stage.provider.resources.clear();
  outcome = "Succeeded";
  await Promise.all([admin.see("g1 is deleted"), reader.see("g1 is deleted")]);
});

test("a preview shows stateful resources behind a lock, and comes again after a late refusal", async (t) => {
  const stage = await Stage.new(t);
  await stage.put(database("orders"), {}, { removalPolicy: "destroy" });
  await stage.put(database("users"));
  await stage.cli("lock create keep -g g1");
  const page = await stage.open("deletion/g1");
  await page.getByRole("table").filter({ hasText: "Stateful resources" }).getByText("databases/users").waitFor();
  await page.picture("locked");
  await stage.cli("lock delete keep -g g1");
  await page.reload();
  await page.see("Confirm each");
  await stage.put(database("orders"));
  await confirmDeletion(page);
  await page.see("The deletion did not begin");
  assert.doesNotMatch(await page.words(), /allowRemoval/);
  await page.picture("deletion");
  await confirmDeletion(page);
  await page.see("g1 is deleted");
});

test("a resource shows its properties first, and all of its history", async (t) => {
  const stage = await Stage.new(t);
  for (let size = 0; size < 130; size++) await stage.put(widget("a"), { size });
  const page = await stage.open(pageOf(widget("a")));
  await page.see('"size": 129');
  await page.see("100 changes so far");
  assert.match(await page.words(), /From the provider[^]*History/);
  await page.press("Show more");
  await page.see("130 changes");
  await stage.put(widget("a"), { size: "new" });
  await Promise.all([page.see("131 changes"), page.see('"size": "new"')]);
});

test("a resource has a summary when its history has gone", async (t) => {
  const stage = await Stage.new(t, ["--history-retention", "1s"]);
  await stage.put(widget("a"), {}, { env: "prod" });
  await eventually(async () => (await (await stage.call("GET", `${P}/history?resourceId=${widget("a")}`)).json()).value.length === 0);
  const page = await stage.open(pageOf(widget("a")));
  await Promise.all([page.see("env=prod"), page.see("No change of it is recent")]);
});

test("a failed resource says why, and shows no write-only field", async (t) => {
  const stage = await Stage.new(t);
  stage.provider.script = runLong(stage, widget("a"), () => {
    stage.provider.resources.get(widget("a").toLowerCase()).properties.provisioningState = "Failed";
    return status("Failed", { code: "NoRoom", message: "The zone is full." });
  });
  await stage.put(widget("a"), { users: [{ name: "jo", password: "hunter2" }], url: "db://jo:hunter2@db", key: "swordfish" });
  const page = await stage.open(pageOf(widget("a")));
  await Promise.all([page.see("The zone is full."), page.see('"provisioningState": "Failed"')]);
  assert.doesNotMatch(await page.content(), /hunter2|swordfish/);
  await page.picture("resource");
});

test("one write in trouble is one row, and a failure goes when a retry works", async (t) => {
  const stage = await Stage.new(t);
  const page = await stage.open("operations");
  stage.provider.script = () => refusal(500, "DiskFull");
  await stage.call("PUT", widget("a"), {});
  await page.see("DiskFull");
  let trouble = refusal(503, "Overloaded");
  const running = runLong(stage, widget("a"), () => trouble ?? status("InProgress"));
  stage.provider.script = (call) => running(call) ?? trouble;
  await stage.put(widget("a"));
  await eventually(async () => (await operationsOf(stage)).some(({ kind, lastError }) => kind === "Refresh" && lastError));
  await page.see("2 operations that later work");
  assert.equal(await rowsOf(page).count(), 1);
  await page.picture("operations");
  trouble = undefined;
  await page.lose(/Overloaded|DiskFull/);
  assert.equal(await rowsOf(page).count(), 1);
});

test("a failed deletion goes from the operations when a retry works", async (t) => {
  const stage = await Stage.new(t);
  await Promise.all([stage.put(widget("a")), stage.put(widget("b"))]);
  const page = await stage.open("operations");
  for (const [words, answer] of [[`resource delete ${widget("a")}`, refusal(500, "DiskFull")], ["group delete g1 --yes", refusal(400, "InUse")]]) {
    stage.provider.script = ({ method }) => (method === "DELETE" ? answer : undefined);
    await assert.rejects(stage.cli(words));
    await page.see(answer.body.error.code);
    stage.provider.script = () => {};
    await stage.cli(words);
    await page.see("Nothing is open");
  }
});

test("long lists tell of new matches, and filters take what people type", async (t) => {
  const stage = await Stage.new(t);
  await many(110, (number) => stage.put(widget(`w${number}`), {}, { env: "prod" }));
  await stage.put(database("late"));
  const page = await stage.open("groups/g1");
  await page.getByLabel("Tag").fill("env = prod");
  await page.getByRole("link", { name: "late" }).waitFor({ state: "detached" });
  await page.see("100 resources so far");
  await stage.put(database("late"), {}, { env: "prod" });
  await page.see("1 other resource");
  await page.picture("resources");
  await page.press("Show 1 other resource");
  await page.getByRole("link", { name: "late" }).waitFor();
  await page.getByLabel("Type").fill("gadgets");
  await page.see("try one such as Acme.Shop/databases");
  await page.getByLabel("Type").fill("Database");
  await page.see(/^1 resource$/);

  await page.go("groups");
  await page.see("1 group");
  await stage.put(`${G}-${"long".repeat(20)}`, {}, { note: "wide".repeat(40) });
  await page.see("2 groups");
  await page.picture("groups");
});
