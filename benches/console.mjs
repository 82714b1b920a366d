// Signs in to the console by a link, opens a view, and prints the seconds until it shows some words.
import { execSync } from "node:child_process";
import { createRequire } from "node:module";

const { chromium } = createRequire(`${process.env.UCP_TOOLS}/node/`)("playwright-core");
const [link, route, words] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath: execSync("command -v chromium").toString().trim() });
const page = await browser.newPage({ ignoreHTTPSErrors: true });
await page.goto(link);
await page.getByRole("button", { name: "Sign out" }).waitFor();
const began = performance.now();
await page.goto(link.split("#")[0] + route);
await page.getByText(words).first().waitFor();
console.log((performance.now() - began) / 1000);
await browser.close();
