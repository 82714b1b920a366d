// Drives the subscription pay with the unmodified Azure SDK for JavaScript, as the token `owner`.

import assert from "node:assert/strict";
import { createRequire } from "node:module";

const require = createRequire(`${process.env.UCP_TOOLS}/node/`);
const { ClientSecretCredential } = require("@azure/identity");
const { ResourceManagementClient } = require("@azure/arm-resources");
const { ManagementLockClient } = require("@azure/arm-locks");

const { UCP_URL: url, TOKEN: token } = process.env;
const credential = new ClientSecretCredential("adfs", "owner", token, { authorityHost: url, disableInstanceDiscovery: true });
const { providers, resourceGroups: groups, resources, tagsOperations: tags } = new ResourceManagementClient(credential, "pay", { endpoint: url });
const locks = new ManagementLockClient(credential, "pay", { endpoint: url }).managementLocks;
const version = "2025-01-01";

async function all(items, pick) {
  const found = [];
  for await (const item of items) found.push(pick(item));
  return found;
}

assert.deepEqual(await all(providers.list(), (provider) => provider.namespace), ["Acme.Shop"]);
assert.deepEqual((await providers.get("Acme.Shop")).resourceTypes[0].apiVersions, [version]);

assert.equal((await groups.checkExistence("js")).body, false);
const group = await groups.createOrUpdate("js", { location: "west" });
assert.equal((await groups.checkExistence("js")).body, true);

const order = ["js", "Acme.Shop", "", "orders", "o", version];
await assert.rejects(resources.get(...order), { statusCode: 404, code: "NotFound" });
const created = await resources.beginCreateOrUpdateAndWait(...order, { location: "west" });
assert.equal(created.properties.provisioningState, "Succeeded");
assert.equal((await resources.checkExistence(...order)).body, true);
assert.equal((await resources.getById(created.id, version)).id, (await resources.get(...order)).id);

for (const name of ["a", "b", "c", "d"]) {
  await resources.beginCreateOrUpdateByIdAndWait(`${group.id}/providers/Acme.Shop/carts/${name}`, version, { location: "west" });
}
assert.deepEqual(await all(resources.listByResourceGroup("js", { top: 2 }).byPage(), (page) => page.length), [2, 2, 1]);

await tags.beginCreateOrUpdateAtScopeAndWait(created.id, { properties: { tags: { a: "1" } } });
await tags.beginUpdateAtScopeAndWait(created.id, { operation: "Merge", properties: { tags: { b: "2" } } });
assert.deepEqual((await tags.getAtScope(created.id)).properties.tags, { a: "1", b: "2" });

await locks.createOrUpdateAtResourceGroupLevel("js", "keep", { level: "CanNotDelete" });
assert.deepEqual(await all(locks.listAtSubscriptionLevel(), (lock) => lock.name), ["keep"]);
await assert.rejects(resources.beginDeleteAndWait(...order), { code: "ScopeLocked" });
await locks.deleteAtResourceGroupLevel("js", "keep");

await resources.beginDeleteByIdAndWait(created.id, version);
assert.equal((await resources.checkExistence(...order)).body, false);
await groups.beginDeleteAndWait("js");
assert.deepEqual(await all(resources.list(), (found) => found.id), []);
console.log("done");
