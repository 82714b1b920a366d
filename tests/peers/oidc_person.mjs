// A person who follows the link of `ucp login` through the issuer's own forms: LINK NAME.
// Nobody, as the name, declines.
const [link, name] = process.argv.slice(2);
const cookies = new Map();

async function visit(url, form) {
  const cookie = [...cookies].map((pair) => pair.join("=")).join("; ");
  const sending = form && { method: "POST", body: form };
  const response = await fetch(url, { ...sending, headers: { cookie }, redirect: "manual" });
  for (const line of response.headers.getSetCookie()) cookies.set(...line.split(";")[0].split("="));
  const next = response.headers.get("location");
  return next ? visit(new URL(next, url)) : response.text();
}

let page = await visit(link);
for (let step = 0; !page.includes("Sign-in Success"); step++) {
  const action = /<form[^>]* action="([^"]+)"/.exec(page)?.[1];
  if (!action || step > 8) throw new Error(page);
  const form = new URLSearchParams([...page.matchAll(/type="hidden" name="(\w+)" value="([^"]*)"/g)].map((field) => field.slice(1)));
  const declines = name === "nobody" && form.has("confirm");
  if (declines) form.set("abort", "yes");
  if (form.get("prompt") === "login") form.set("login", name);
  page = await visit(new URL(action, link), form);
  if (declines) break;
}
