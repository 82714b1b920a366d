// The console's answers to an admin's questions: what is wrong, what changed, who may, and what uses what.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { G, P, Stage, database, eventually, refusal, widget } from "./stage.mjs";

const A = "providers/System.Authorization";
const HOSTILE = "<img src=x onerror=alert(1)>";
const many = (count, make) => Promise.all(Array.from({ length: count }, (_, number) => make(number)));
const follow = (page, name) => page.getByRole("main").getByRole("link", { name, exact: true }).first().click();
const firstCells = (page) => page.locator("tbody tr td:first-child").allInnerTexts();
const rowWith = (page, ...words) => words.reduce((rows, hasText) => rows.filter({ hasText }), page.getByRole("row")).first().waitFor();

async function exported(page) {
  const download = page.waitForEvent("download");
  await page.press("Export CSV");
  return readFileSync(await (await download).path(), "utf8");
}

test("the overview puts trouble first, and its numbers lead to the lists", async (t) => {
  const stage = await Stage.new(t);
  await stage.put(`${P}/resourcegroups/calm`);
  await many(8, (n) => stage.put(widget(`w${n}`), {}, n < 6 ? { team: "a" } : {}));
  await stage.put(database("orders"), { provisioningState: "Failed" }, { team: "a" });
  await stage.put(`${G}/${A}/quotas/room`, { limit: 10 });
  await stage.put(`${P}/${A}/policies/owned`, { rule: "'team' in resource.tags", effect: "Audit", message: "Name the team." });
  stage.provider.script = ({ id }) => (id.endsWith("/stuck") ? refusal(500, "DiskFull") : undefined);
  await stage.call("PUT", widget("stuck"), { location: "global", tags: { team: "a" } });

  const page = await stage.open("overview");
  for (const words of ["in the state Failed", "The quota room has 10 of its 10", "DiskFull", "9 resources", "By group"]) await page.see(words);
  await rowWith(page, "owned", "2", "Audit");
  await page.picture("overview");
  await follow(page, "owned");
  await rowWith(page, "w7", "Name the team.");
  await page.picture("violations");
  await page.go("overview/g1");
  await follow(page, "1 resource");
  await eventually(async () => (await firstCells(page)).join() === "orders");

  stage.provider.script = () => {};
  await stage.put(widget("w0"), {}, { team: "a" });
  await page.go("overview/calm");
  await page.see("no resource has failed");
  await rowWith(page, "owned", "None", "Inherited from plane local");
  stage.provider.server.close().closeAllConnections();
  await page.see("is failing");
});

test("the activity filters, follows, and leads to a deleted resource's history", async (t) => {
  const stage = await Stage.new(t);
  const token = await stage.token("ci", "Contributor");
  await stage.put(widget("gone"), {}, { env: "test" });
  await stage.call("PUT", widget("gone"), { location: "global", tags: { env: HOSTILE } }, token);
  await stage.call("DELETE", widget("gone"), undefined, token);
  const page = await stage.open("activity");
  await rowWith(page, "roleAssignments", "role=Contributor");
  await page.picture("activity");
  await many(130, (n) => stage.put(widget(`w${n}`)));
  await page.see("w129");

  await page.getByLabel("By", { exact: true }).fill("token:ci");
  await page.see("2 changes");
  await page.getByLabel("Change").selectOption("deleted");
  await page.see("1 change");
  await page.reload();
  await follow(page, "g1/Acme.Shop/widgets/gone");
  await page.see("3 changes");
  await page.see(`tags.env: test → ${HOSTILE}`);
  await page.picture("activity-of-one");

  await page.go("activity/g1?type=widgets&change=created");
  await page.see("100 changes so far");
  await page.press("Show more");
  await page.see("131 changes");
  assert.equal((await exported(page)).trim().split("\r\n").length, 132);
  await page.getByLabel("Until").fill("2020-01-01T00:00");
  await page.see("No change that is still kept matches");
});

test("access and rules show what is inherited, as far as the user may read it", async (t) => {
  const stage = await Stage.new(t);
  const reader = await stage.token("reader", "Reader");
  await stage.put(`${P}/resourcegroups/g10`);
  await stage.put(widget("a"));
  await stage.put(`${P}/${A}/roleAssignments/ops`, { principal: "oidc-group:ops", role: "Owner" });
  await stage.put(`${G}0/${A}/roleAssignments/other`, { principal: "oidc:neighbour", role: "Owner" });
  await stage.put(`${P}/${A}/locks/freeze`, { level: "CanNotDelete", notes: HOSTILE });
  await stage.put(`${widget("a")}/${A}/locks/own`, { level: "ReadOnly" });
  await stage.put(`${P}/${A}/quotas/data`, { limit: 5, resourceTypes: ["Acme.Shop/data*"] });
  await stage.put(`${G}/${A}/policies/named`, { rule: "resource.name.size() < 20" });

  const page = await stage.open("groups/g1");
  await follow(page, "Access and rules");
  await rowWith(page, "oidc-group:ops", "Inherited from plane local");
  await rowWith(page, "token:reader", "Here");
  await rowWith(page, "freeze", HOSTILE);
  await rowWith(page, "own", "Only on g1/Acme.Shop/widgets/a");
  await rowWith(page, "data", "0 of 5");
  assert.doesNotMatch(await page.words(), /neighbour|only what your roles/);
  await page.picture("access");
  await follow(page, "g1/Acme.Shop/widgets/a");
  await rowWith(page, "named", "Inherited from g1");
  await page.see("No quota applies");

  const narrow = await stage.open("access/g1", reader);
  await rowWith(narrow, "token:reader");
  await narrow.see("only what your roles let you read");
  assert.doesNotMatch(await narrow.words(), /oidc-group:ops/);
});

test("references are drawn for a group and for a resource, with cycles and what is missing", async (t) => {
  const stage = await Stage.new(t);
  const network = `${P}/resourcegroups/net/providers/Acme.Shop/widgets/network`;
  await stage.put(`${P}/resourcegroups/net`);
  await stage.put(network);
  await stage.put(database("orders"), { network });
  await stage.put(widget("store"), { connections: [database("orders"), database("sessions"), widget("checkout")] });
  await stage.put(widget("checkout"), { store: widget("store"), data: database("orders") });
  await stage.put(widget("reports"), { data: database("orders") });
  const page = await stage.open("references/g1");
  await rowWith(page, "sessions", "Missing");
  assert.deepEqual([await page.locator("svg rect").count(), await page.locator("svg path").count()], [6, 7]);
  await page.picture("references");
  await page.locator("svg a", { hasText: "reports" }).click();
  await page.see("References of reports");
  await rowWith(page, "orders", "network");
  assert.equal(await page.locator("svg rect").count(), 3);

  const narrow = await stage.open("references/g1", await stage.token("reader", "Reader"));
  await narrow.see("Not shown: 1 reference");
  assert.doesNotMatch(await narrow.words(), /network/);
});

test("subscriptions have totals, and keep their groups apart from others of the same name", async (t) => {
  const stage = await Stage.new(t);
  await stage.put("/subscriptions/pay", {}, { owner: "payments" });
  await stage.put("/subscriptions/pay/resourceGroups/g1");
  await many(3, (n) => stage.put(`/subscriptions/pay/resourceGroups/g1/providers/Acme.Shop/widgets/p${n}`));
  await stage.put(widget("a"));
  const page = await stage.open("groups");
  await page.getByRole("row", { name: /^pay\/g1 \W*Succeeded 3 / }).waitFor();
  await page.getByRole("row", { name: /^g1 \W*Succeeded 1 / }).waitFor();
  await page.go("subscriptions");
  await rowWith(page, "pay", "3", "owner=payments");
  await page.picture("subscriptions");
  await follow(page, "pay");
  await page.see("3 resources");
  await follow(page, "g1");
  await page.see("Overview of g1");
  await follow(page, "Inventory");
  await eventually(async () => (await firstCells(page)).join() === "p0,p1,p2");
  await follow(page, "local");
  await page.see("4 resources");
});

test("a list has a total, sorts by time of change, and exports all of itself with no formula", async (t) => {
  const stage = await Stage.new(t);
  await many(120, (n) => stage.put(widget(`w${n}`)));
  for (const name of ["=1+1", "@sum", "-2", 'a,"b']) await stage.put(widget(encodeURIComponent(name)), {}, { odd: "=cmd" });
  await stage.put(widget("w7"));
  const page = await stage.open("groups/g1");
  await page.see("Total: 124");
  await page.getByLabel("Order").selectOption("recent");
  await eventually(async () => (await firstCells(page))[0] === "w7");
  await stage.put(widget("w0"));
  await eventually(async () => (await firstCells(page))[0] === "w0");
  await page.picture("sorted");
  assert.equal((await exported(page)).trim().split("\r\n").length, 125);

  await page.getByLabel("Tag").fill("odd");
  await page.see("Total: 4");
  const lines = (await exported(page)).trim().split("\r\n").slice(1);
  assert.deepEqual(lines.map((line) => line.split(',"Acme')[0]), ['"a,""b"', `"'-2"`, `"'@sum"`, `"'=1+1"`]);
});

test("a stack shows its members, revisions and outputs, and a member its stack", async (t) => {
  const stage = await Stage.new(t);
  const file = `${stage.folder}/shop.json`;
  const apply = (size) => {
    const resources = {
      data: { type: "Acme.Shop/widgets", name: "orders", properties: { size } },
      site: { type: "Acme.Shop/widgets", name: "store", properties: { data: "${resources.data.id}" } },
    };
    writeFileSync(file, JSON.stringify({ resources, outputs: { size: "${resources.data.properties.size}" } }));
    return stage.cli(`stack apply shop -f ${file} -g g1 --yes`);
  };
  await apply("small");
  await apply("large");
  await stage.call("DELETE", widget("store"));
  const page = await stage.open("stacks");
  await rowWith(page, "shop", "Succeeded");
  await page.picture("stacks");
  await follow(page, "shop");
  await rowWith(page, "orders", "Succeeded");
  await rowWith(page, "store", "Missing", "data");
  await rowWith(page, "size", "large");
  await page.getByRole("row", { name: /^1 \W*Succeeded/ }).waitFor();
  await page.picture("stack");
  await follow(page, "g1/Acme.Shop/widgets/orders");
  await follow(page, "Access and rules");
  await rowWith(page, "shop", "Succeeded");
});

test("staples show their resource, and what becomes of it with the group", async (t) => {
  const stage = await Stage.new(t);
  const bucket = "/planes/aws/aws/accounts/1/regions/west/providers/AWS.S3/Bucket/logs";
  await stage.put("/planes/aws/aws", { url: `http://127.0.0.1:${stage.provider.port}` });
  await stage.put(bucket);
  await stage.put(`${G}/providers/System.Resources/staples/logs`, { resourceId: bucket, apiVersion: "default", deleteWithGroup: true });
  const page = await stage.open("overview/g1");
  await page.see("AWS.S3/Bucket");
  await follow(page, "Staples");
  await rowWith(page, bucket, "Succeeded", "Is deleted too");
  await page.picture("staples");
  await follow(page, bucket);
  await page.see('"provisioningState": "Succeeded"');
  await page.go("activity/g1?type=AWS.S3/Bucket");
  await rowWith(page, "logs", "created");
  await page.go("groups/g1?search=logs");
  await page.see("Total: 1");
  assert.match(await exported(page), /"logs","AWS.S3\/Bucket","","g1"/);
});
