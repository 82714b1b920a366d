// A server, a provider and a browser for one test. UCP_BINARY names the server.
// UCP_CONSOLE_FILES serves the console from a folder, to try changes without a build; UCP_SCREENSHOTS keeps pictures.
import assert from "node:assert/strict";
import { execFile, execSync, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { after } from "node:test";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

const { chromium } = createRequire(`${process.env.UCP_TOOLS}/node/`)("playwright-core");
const { UCP_BINARY: binary, UCP_CONSOLE_FILES: files, UCP_SCREENSHOTS: pictures } = process.env;
const ADMIN = "admin-token-of-the-tests";
const VERSION = "2025-01-01";
export const P = "/planes/radius/local";
export const G = `${P}/resourcegroups/g1`;
export const widget = (name) => `${G}/providers/Acme.Shop/widgets/${name}`;
export const database = (name) => `${G}/providers/Acme.Shop/databases/${name}`;
export const refusal = (status, code) => ({ status, body: { error: { code, message: `The provider says ${code}.` } } });

const browser = await chromium.launch({ executablePath: execSync("command -v chromium").toString().trim(), args: ["--disable-quic"] });
after(() => browser.close());

export async function eventually(condition) {
  for (const deadline = Date.now() + 60_000; !(await condition()); await sleep(50)) assert.ok(Date.now() < deadline, `never held: ${condition}`);
}

/** Starts a server on loopback for the length of a test, and returns its port. */
export async function listen(test, server, port = 0) {
  await once(server.listen(port, "127.0.0.1"), "listening");
  test.after(() => server.close().closeAllConnections());
  return server.address().port;
}

/** A port below the range that the system hands out, so that no outgoing connection takes it meanwhile. */
export async function freePort() {
  const port = randomInt(16_000, 20_000);
  return (await isListening(port)) ? freePort() : port;
}

export function isListening(port) {
  const socket = connect(port, "127.0.0.1");
  return once(socket, "connect").then(() => true, () => false).finally(() => socket.destroy());
}

/** A synchronous provider that echoes all that it is given. `script` may answer in its place, or keep a request waiting. */
class Provider {
  resources = new Map();
  script = () => {};
  server = createServer(async (request, response) => {
    const id = decodeURIComponent(request.url.split("?")[0]);
    const call = { method: request.method, id, body: JSON.parse((await text(request)) || "{}") };
    const { status, headers, body } = (await this.script(call)) ?? this.answer(call);
    response.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify(body));
  });

  answer({ method, id, body }, state = "Succeeded") {
    const key = id.toLowerCase();
    if (/\/(widgets|databases)$/.test(key)) return { status: 200, body: { value: [] } };
    if (method === "DELETE") return { status: this.resources.delete(key) ? 200 : 204 };
    if (method === "PUT") this.resources.set(key, { ...body, id, properties: { provisioningState: state, ...body.properties } });
    return this.resources.has(key) ? { status: 200, body: this.resources.get(key) } : refusal(404, "NotFound");
  }
}

export class Stage {
  provider = new Provider();
  folder = mkdtempSync(`${tmpdir()}/ucp-console-`);

  /** An empty server. */
  static async bare(test, flags = []) {
    const stage = new Stage();
    stage.test = test;
    stage.flags = flags;
    stage.port = await freePort();
    stage.url = `${flags.includes("--tls-cert") ? "https" : "http"}://127.0.0.1:${stage.port}`;
    await stage.start();
    test.after(() => stage.kill().then(() => rmSync(stage.folder, { recursive: true })));
    return stage;
  }

  /** One with the group `g1`, and the provider as `Acme.Shop`, whose `databases` are stateful. */
  static async new(test, flags = []) {
    const stage = await Stage.bare(test, flags);
    stage.provider.port = await listen(test, stage.provider.server);
    const users = { items: { properties: { password: { $ref: "#/$defs/secret" } } } };
    const schema = { $defs: { secret: { writeOnly: true } }, properties: { users, key: { type: "string", "x-radius-sensitive": true } } };
    const registration = `${P}/providers/System.Resources/resourceproviders/Acme.Shop`;
    const resourceTypes = {};
    await stage.put(registration);
    for (const type of ["widgets", "databases"]) {
      await stage.put(`${registration}/resourcetypes/${type}`, type === "databases" ? { stateful: true, replacedIf: [] } : { stateful: false });
      await stage.put(`${registration}/resourcetypes/${type}/apiversions/${VERSION}`, { schema });
      resourceTypes[type] = { apiVersions: { [VERSION]: {} } };
    }
    await stage.put(`${registration}/locations/global`, { address: `http://127.0.0.1:${stage.provider.port}`, resourceTypes });
    await stage.put(G);
    return stage;
  }

  async start() {
    const env = { HOME: this.folder, UCP_ADMIN_TOKEN: ADMIN };
    this.server = spawn(binary, ["serve", "--listen", `127.0.0.1:${this.port}`, "--provider-timeout", "5s", ...this.flags], { env, stdio: "ignore" });
    this.exit = once(this.server, "exit");
    await eventually(() => isListening(this.port));
  }

  async kill() {
    this.server.kill("SIGKILL");
    await this.exit;
  }

  call(method, target, body, token = ADMIN) {
    const url = `${this.url}${target}${target.includes("?") ? "&" : "?"}api-version=${VERSION}`;
    return fetch(url, { method, headers: { authorization: `Bearer ${token}` }, ...(body && { body: JSON.stringify(body) }) });
  }

  async put(id, properties = {}, tags = {}) {
    const response = await this.call("PUT", id, { location: "global", tags, properties });
    assert.ok(response.ok, await response.text());
  }

  /** Runs the CLI as the admin, unless `variables` say otherwise. The promise's `child` is the process. */
  run(words, variables = { UCP_URL: this.url, UCP_TOKEN: ADMIN }) {
    return promisify(execFile)(binary, words.split(" "), { env: { HOME: this.folder, ...variables } });
  }

  async cli(words, variables) {
    return (await this.run(words, variables)).stdout.trim();
  }

  /** Issues a token with one role in `g1`. */
  async token(name, role) {
    const token = await this.cli(`token issue ${name}`);
    await this.cli(`role assign token:${name} ${role} -g g1`);
    return token;
  }

  /** Opens a link in a browser of its own. Any uncaught error fails the test. */
  async visit(link, options = {}) {
    const context = await browser.newContext({ viewport: { width: 1200, height: 700 }, ...options });
    const faults = [];
    context.setDefaultTimeout(60_000);
    context.on("weberror", (error) => faults.push(error.error().message));
    context.on("console", (message) => /Content Security|Trusted/i.test(message.text()) && faults.push(message.text()));
    if (files) await context.route(/\/console\/[^/]*$/, (route) => route.fulfill({ path: `${files}/${route.request().url().split("/").pop() || "index.html"}` }));
    this.test.after(() => context.close().then(() => assert.deepEqual(faults, [])));
    const page = Object.assign(await context.newPage(), {
      see: (words) => page.getByText(words).filter({ visible: true }).first().waitFor(),
      lose: (words) => page.getByText(words).filter({ visible: true }).first().waitFor({ state: "detached" }),
      press: (name) => page.getByRole("button", { name }).click(),
      go: (route) => page.goto(`${page.url().split("#")[0]}#/local/${route}`),
      words: () => page.locator("body").innerText(),
      picture: (name) => photograph(page, name),
    });
    await page.goto(link);
    return page;
  }

  /** Opens a view, signed in. */
  async open(route, token = ADMIN) {
    const { ticket } = await (await this.call("POST", "/sessions/tickets", undefined, token)).json();
    return this.visit(`${this.url}/console/#/local/${route}${route.includes("?") ? "&" : "?"}ticket=${ticket}`);
  }
}

/** Checks that a view fits a wide window and a phone, and keeps pictures of it, light and dark, if asked to. */
async function photograph(page, name) {
  for (const width of [360, 1200]) {
    await page.setViewportSize({ width, height: 700 });
    const overflows = () => [document.documentElement, ...document.querySelectorAll(".card")].some((box) => box.scrollWidth > box.clientWidth);
    assert.ok(!(await page.evaluate(overflows)), `${name} scrolls sideways at ${width}px`);
    for (const colorScheme of pictures ? ["dark", "light"] : []) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: `${pictures}/${name}-${width}-${colorScheme}.png` });
    }
  }
}
