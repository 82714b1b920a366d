// Export of a whole list as CSV, in which a spreadsheet takes no cell for a formula.

import { gather } from "./api.js";
import { button, counted, h, problem } from "./dom.js";

const STEP = 1000;
/** Without it, Excel reads the file in the machine's own encoding. */
const BYTE_ORDER_MARK = "\uFEFF";

/** @param {string | null | undefined} value */
function cell(value) {
  const text = value ?? "";
  const startsFormula = /^[\s\p{Cc}\p{Cf}]*[=+\-@＝＋－＠]|^[\t\r\n]/u.test(text);
  return `"${startsFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

/** @param {(string | null | undefined)[]} cells */
const line = (cells) => `${cells.map(cell).join(",")}\r\n`;

/** @param {string} name @param {string[]} lines */
function save(name, lines) {
  const href = URL.createObjectURL(new Blob([BYTE_ORDER_MARK, ...lines], { type: "text/csv" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * A button that saves every page of a list, whatever part of it is shown.
 * @template T
 * @param {import("./view.js").View} view @param {string} name of the file, without its ending
 * @param {() => string} target the list as it is now filtered, with a query but no `$top`
 * @param {Record<string, (item: T) => string | null | undefined>} columns
 */
export function exportButton(view, name, target, columns) {
  const progress = h("span", { className: "quiet" });
  const run = async () => {
    const lines = [];
    /** @type {string | undefined} */
    let next = `${target()}&$top=${STEP}`;
    for (let count = 0; next; progress.textContent = `${counted(count, "row")} read…`) {
      /** @type {import("./api.js").Page<T>} */
      const page = await gather(next, view.signal, STEP);
      lines.push(page.value.map((item) => line(Object.values(columns).map((read) => read(item)))).join(""));
      count += page.value.length;
      next = page.nextLink;
    }
    save(`${name}.csv`, [line(Object.keys(columns)), ...lines]);
  };
  const start = button("Export CSV", async () => {
    start.disabled = true;
    progress.replaceChildren(await run().then(() => "", problem));
    start.disabled = false;
  });
  return h("div", { className: "export" }, progress, start);
}
