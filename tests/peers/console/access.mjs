// Getting into the console, and what it offers to whom.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer, request as forward } from "node:http";
import { tmpdir } from "node:os";
import { test } from "node:test";

import { Stage, eventually, freePort, isListening, listen, widget } from "./stage.mjs";

const peer = (name) => new URL(`../${name}`, import.meta.url).pathname;

test("controls follow the user's roles, and a revocation signs them out", async (t) => {
  const stage = await Stage.new(t);
  const page = await stage.open("groups/g1", await stage.token("jo", "Reader"));
  await Promise.all([page.see("Live"), page.see("token:jo")]);
  assert.doesNotMatch(await page.words(), /Delete group/);
  await stage.cli("role assign token:jo Contributor -g g1");
  await page.getByRole("link", { name: "Delete group…" }).click();
  await page.see("would be deleted");
  await stage.cli("token revoke jo");
  await page.see("Your session has ended");
  assert.doesNotMatch(await page.words(), /token:jo|Sign out/);
});

test("a team finds its way in its own subscription", async (t) => {
  const stage = await Stage.new(t);
  const group = "/subscriptions/team/resourceGroups/g1";
  for (const id of ["/subscriptions/team", group, `${group}/providers/Acme.Shop/widgets/ours`, widget("theirs")]) await stage.put(id);
  const token = await stage.cli("token issue jo");
  await stage.put("/subscriptions/team/providers/System.Authorization/roleAssignments/jo", { principal: "token:jo", role: "Contributor" });
  const page = await stage.open("groups", token);
  await page.getByRole("link", { name: "team/g1" }).click();
  await page.getByRole("link", { name: "ours" }).click();
  await Promise.all([page.see('"provisioningState"'), page.see("1 change")]);
  await page.getByRole("link", { name: "Group g1" }).click();
  await page.getByRole("link", { name: "Delete group…" }).click();
  await page.getByLabel("Type g1 to confirm").fill("g1");
  await page.press("Delete the group");
  await page.see("g1 is deleted");
  assert.ok((await stage.call("GET", widget("theirs"))).ok);
});

test("a used link, a mangled token and a stray % each get their own answer", async (t) => {
  const stage = await Stage.new(t);
  const page = await stage.visit(stage.url);
  await page.getByLabel("Token").fill("“token”");
  await page.press("Sign in");
  await page.see("cannot contain the character [“]");
  await page.picture("sign-in");
  const link = await stage.cli("console --no-open");
  await page.goto(link);
  await page.see("1 group");
  await page.goto(link);
  await Promise.all([page.see("This link was used"), page.see("1 group")]);
  await page.go("groups/100%");
  await page.see(/100%.* was not found|not valid|encod/);
  await page.picture("error");
});

test("a person signs in by OIDC", async (t) => {
  const port = await freePort();
  const issuer = spawn(process.execPath, [peer("oidc_issuer.mjs"), port], { stdio: ["ignore", "ignore", "inherit"] });
  t.after(() => issuer.kill());
  await eventually(() => isListening(port));
  const stage = await Stage.new(t, ["--oidc-issuer", `http://127.0.0.1:${port}`, "--oidc-audience", "ucp"]);
  await stage.cli("role assign oidc-group:dev Reader -g g1");
  const login = stage.run(`login ${stage.url}`, {});
  let printed = "";
  login.child.stderr.on("data", (text) => (printed += text));
  await eventually(() => /\n {2}\S+\n/.test(printed));
  execFileSync(process.execPath, [peer("oidc_person.mjs"), /\n {2}(\S+)/.exec(printed)[1], "jo"]);
  await login;
  const page = await stage.visit(await stage.cli("console --no-open", {}));
  await Promise.all([page.see("oidc:jo"), page.see("1 group")]);
});

test("it works over TLS", async (t) => {
  const folder = mkdtempSync(`${tmpdir()}/ucp-tls-`);
  t.after(() => rmSync(folder, { recursive: true }));
  const request = "req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=ucp";
  const extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
  execFileSync("openssl", `${request} ${extensions}`.split(" "), { cwd: folder, stdio: "ignore" });
  const stage = await Stage.bare(t, ["--tls-cert", `${folder}/cert`, "--tls-key", `${folder}/key`]);
  const trust = { UCP_CA_FILE: `${folder}/cert`, UCP_URL: stage.url, UCP_TOKEN: "admin-token-of-the-tests" };
  await stage.cli("group create secure", trust);
  const page = await stage.visit(await stage.cli("console --no-open", trust), { ignoreHTTPSErrors: true });
  await page.getByRole("link", { name: "secure" }).click();
  await page.see("Live");
  await stage.cli("group delete secure --yes", trust);
  await page.see("secure is deleted");
});

test("it works below the path of another proxy, which the server knows nothing of", async (t) => {
  const stage = await Stage.new(t);
  const prefix = "/planes/tools/ucp";
  const strays = [];
  const proxy = createServer((request, response) => {
    if (!request.url.startsWith(`${prefix}/`)) return strays.push(request.url) && response.writeHead(404).end();
    const options = { port: stage.port, host: "127.0.0.1", method: request.method, headers: request.headers, path: request.url.slice(prefix.length) };
    const passed = forward(options, (answer) => answer.on("error", () => response.destroy()).pipe(response.writeHead(answer.statusCode, answer.headers)));
    request.pipe(passed.on("error", () => (response.headersSent ? response.destroy() : response.writeHead(502).end("Bad gateway"))));
  });
  const url = `http://127.0.0.1:${await listen(t, proxy)}${prefix}/`;
  await Promise.all(Array.from({ length: 101 }, (_, number) => stage.put(widget(`w${number}`))));
  const page = await stage.visit(url);
  await page.getByLabel("Token").fill(await stage.token("jo", "Owner"));
  await page.press("Sign in");
  await page.getByRole("link", { name: "g1" }).click();
  await page.press("Show more");
  await page.see("101 resources");
  await stage.kill();
  await page.see("Reconnecting…");
  await stage.start();
  await stage.put(widget("new"));
  await page.see("102 resources");
  await page.getByRole("link", { name: "Delete group…" }).click();
  await page.getByLabel("Type g1 to confirm").fill("g1");
  await page.press("Delete the group");
  await page.see("g1 is deleted");
  assert.deepEqual(strays, []);
});
