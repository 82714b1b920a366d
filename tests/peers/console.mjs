// Uses the console in real Chromium, on the stage that tests/integration/console.rs has set.
// With UCP_SCREENSHOTS set to a folder, it also saves a picture of each view.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { createRequire } from "node:module";

const { chromium } = createRequire(`${process.env.UCP_TOOLS}/node/`)("playwright-core");
const { UCP_URL: url, UCP_TOKEN: token, UCP_SCREENSHOTS: pictures } = process.env;
const group = `${url}/planes/radius/local/resourcegroups/g1`;
const write = async (method, name, tags) => {
  const options = { method, headers: { authorization: `Bearer ${token}` }, body: JSON.stringify({ tags }) };
  assert.ok((await fetch(`${group}/providers/Acme.Shop/widgets/${name}?api-version=2025-01-01`, options)).ok);
};

const browser = await chromium.launch({ executablePath: execSync("command -v chromium").toString().trim(), args: ["--disable-quic"] });
const context = await browser.newContext({ viewport: { width: 1200, height: 620 } });
const faults = [];
context.on("weberror", (error) => faults.push(error.error().message));
context.on("console", (message) => /Content Security|Trusted/i.test(message.text()) && faults.push(message.text()));
context.on("request", (request) => (!request.url().startsWith(url) || request.url().includes(token)) && faults.push(request.url()));
let page = await context.newPage();
const see = (text) => page.getByText(text).first().waitFor();
const rowOf = (name) => page.getByRole("row").filter({ has: page.getByRole("link", { name, exact: true }) });
const picture = (name) => pictures && page.screenshot({ path: `${pictures}/${name}.png` });

await page.goto(url);
await see("paste a token");
await page.keyboard.type("wrong\n");
await see("unknown, revoked or expired");
await picture("sign-in");
await page.goto(process.argv[2]);
await rowOf("g1").waitFor();
assert.ok(!page.url().includes("ticket"));
await picture("groups");

// By keyboard alone: search, and open the group.
await page.keyboard.press("/");
await page.keyboard.type("g1");
await page.keyboard.press("Tab");
await page.keyboard.press("Enter");
await see("Live");
await see("100 resources so far");
await page.getByRole("button", { name: "Show more" }).click();
await see("122 resources");
await see("<img src=x onerror=alert(1)>");
await see("note=<b>bold</b>");
assert.equal(await page.locator("main img, main b").count(), 0);

await page.getByLabel("Tag").fill("env=prod");
await see("1 resource");
await write("PUT", "fresh", { env: "prod" });
await rowOf("fresh").waitFor();
await write("PUT", "fresh", { env: "test" });
await rowOf("fresh").waitFor({ state: "detached" });
await page.getByLabel("State").fill("Failed");
await see("No resource matches");

// A bookmark, in a new tab.
const bookmark = page.url().replace("state=Failed", "search=ORD");
page = await context.newPage();
await page.goto(bookmark);
await page.getByRole("link", { name: "orders", exact: true }).click();
await see('"engine": "postgres"');
await picture("resource");
await page.goto(`${url}/console/#/local/groups/shop`);
await see("Live");
await picture("console");
await page.emulateMedia({ colorScheme: "dark" });
await picture("dark");
await page.getByRole("link", { name: "Operations" }).click();
await see("DiskFull");
await picture("operations");
await page.getByRole("link", { name: "Providers" }).click();
await see("undeclared");
await picture("providers");
await page.goto(`${url}/console/#/local/groups/none`);
await see("'none' was not found");

await page.emulateMedia({ colorScheme: "light" });
await page.goto(`${url}/console/#/local/deletion/g1`);
await see("123 resources would be deleted");
const confirm = page.getByRole("button", { name: "Delete the group" });
await page.getByLabel("Type g1 to confirm").fill("g1");
assert.ok(await confirm.isDisabled());
await picture("deletion");
await page.getByLabel("Destroy g1/Acme.Apps/databases/orders").check();
await confirm.click();
await see("g1 is deleted");
await page.goto(page.url().replace("/deletion/g1", "/deletion/shop"));
await see("Type shop to confirm");

const session = await page.evaluate(() => JSON.parse(localStorage.getItem("ucp-session")).token);
const statusOfSession = async () => (await fetch(`${url}/planes`, { headers: { authorization: `Bearer ${session}` } })).status;
await page.route("**/sessions", (route) => route.abort(), { times: 1 });
await page.getByRole("button", { name: "Sign out" }).click();
await see("You are still signed in");
assert.equal(await statusOfSession(), 200);
await page.getByRole("button", { name: "Try again" }).click();
await see("paste a token");
assert.equal(await statusOfSession(), 401);
await page.goto(process.argv[2]);
await see("This link was used");
assert.deepEqual(faults, []);
await browser.close();
