// Building the page. Strings only ever become text nodes, so nothing from the server can be markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {NoInfer<Partial<HTMLElementTagNameMap[T]>>} properties
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[T]}
 */
export function h(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flatMap((child) => child || []));
  return element;
}

/** Replaces what `part` holds, if that differs, and keeps the keyboard's place. @param {HTMLElement} part @param {Child[]} children */
export function redraw(part, children) {
  const fresh = /** @type {HTMLElement} */ (part.cloneNode());
  fresh.append(...children.flatMap((child) => child || []));
  if (fresh.isEqualNode(part)) return;
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  part.replaceChildren(...fresh.childNodes);
  const alike = focused ? [...part.querySelectorAll(focused.tagName)] : [];
  const twin = alike.find((element) => element.isEqualNode(focused));
  if (twin instanceof HTMLElement) twin.focus({ preventScroll: true });
}

/** @param {string} text @param {string} href */
export const link = (text, href) => h("a", { href }, text);

/** @param {string} text @param {() => unknown} onclick */
export const button = (text, onclick, className = "") => h("button", { type: "button", className, onclick }, text);

/** @param {string} title @param {...Child} beside */
export function heading(title, ...beside) {
  document.title = `${title} · ucp`;
  return h("div", { className: "bar" }, h("h1", {}, title), ...beside);
}

/** @param {...Child} cells */
export const row = (...cells) => h("tr", {}, ...cells.map((cell) => h("td", {}, cell)));

/** @param {string[]} columns @param {HTMLTableSectionElement} body */
export function table(columns, body) {
  const head = h("thead", {}, h("tr", {}, ...columns.map((column) => h("th", { scope: "col" }, column))));
  const element = h("table", {}, head, body);
  // On a narrow screen, the style sheet puts these before each cell.
  columns.forEach((column, index) => element.style.setProperty(`--column-${index + 1}`, JSON.stringify(column)));
  return h("div", { className: "card" }, element);
}

/** @param {Record<string, Child>} all */
export function facts(all) {
  const pairs = Object.entries(all).flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  return h("div", { className: "card" }, h("dl", {}, ...pairs));
}

/** @param {string[]} columns @param {HTMLTableRowElement[]} rows @param {string} empty */
export const tableOr = (columns, rows, empty) => (rows.length ? table(columns, h("tbody", {}, ...rows)) : notice(empty));

/** @param {string} text */
export const notice = (text, tone = "quiet") => h("p", { className: `notice ${tone}` }, text);

/** A message, without the advice that is for callers of the API. @param {Partial<import("./api.js").Problem>} error */
export const wording = ({ message = "" }) => message.replace(/ To confirm, add allowRemoval=\{id\} for each\./g, "");

/** @param {unknown} error an exception, or the error object of a reply */
export function problem(error) {
  const described = /** @type {Partial<import("./api.js").Problem>} */ (error);
  const message = wording(described);
  const details = described.details ?? [];
  const isRepeated = details.length === 1 && details.every((only) => message.includes(only.message) && message.includes(only.target ?? ""));
  const causes = (isRepeated ? [] : details).map((cause) => h("li", {}, `${cause.target ?? cause.code}: ${wording(cause)}`));
  return h("div", { className: "notice bad", role: "alert" }, message, causes.length > 0 && h("ul", {}, ...causes));
}

/** @param {string} name */
export function state(name) {
  const tone = /^succeeded$/i.test(name) ? "good" : /^(failed|canceled|unknown)$/i.test(name) ? "bad" : "busy";
  return h("span", { className: `state ${tone}` }, name);
}

/** @param {Record<string, string>} all */
export function tags(all) {
  const each = Object.entries(all).map(([name, value]) => h("span", { className: "tag" }, `${name}=${value}`));
  return each.length > 0 && h("span", {}, ...each);
}

const TIMES = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {string | null | undefined} when */
export const time = (when) => (when ? h("time", { dateTime: when }, TIMES.format(new Date(when))) : "never");

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
