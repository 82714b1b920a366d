// Drawing references as boxes and arrows. Each resource stands to the left of what it uses.

/**
 * @typedef {{key: string, title: string, detail: string, href: string, className: string}} Box
 * @typedef {[user: string, used: string]} Arrow
 * @typedef {{column: number, height: number, before: Stop[], y: number}} Stop a box, or a lane between boxes; `y` is its middle
 */

const WIDTH = 200;
const HEIGHT = 46;
const COLUMN = WIDTH + 70;
const GAP = 14;
const MARGIN = 12;
const MAX_TITLE = 23;
const MAX_DETAIL = 30;

/** @param {string} tag @param {Record<string, string | number>} attributes @param {...(Node | string)} children */
function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @param {string} text @param {number} most */
const cut = (text, most) => ([...text].length > most ? `${[...text].slice(0, most - 1).join("")}…` : text);

/** The column of a box, which is after those of its users. A cycle is cut where it is met. @param {Arrow[]} arrows */
function columns(arrows) {
  const users = Map.groupBy(arrows, ([, used]) => used);
  /** @type {Map<string, number>} */
  const known = new Map();
  /** @param {string} key @returns {number} */
  const columnOf = (key) => {
    if (!known.has(key)) {
      known.set(key, -1);
      known.set(key, Math.max(-1, ...(users.get(key) ?? []).map(([user]) => columnOf(user))) + 1);
    }
    return known.get(key) ?? 0;
  };
  return columnOf;
}

/** Puts each stop as near to the height of those before it as its column allows. @param {Stop[]} stops */
function arrange(stops) {
  const byColumn = [...Map.groupBy(stops, ({ column }) => column)].toSorted(([a], [b]) => a - b);
  for (const [, column] of byColumn) {
    for (const stop of column) stop.y = stop.before.reduce((total, { y }) => total + y / stop.before.length, 0);
    let free = MARGIN;
    for (const stop of column.toSorted((a, b) => a.y - b.y)) {
      stop.y = Math.max(stop.y, free + stop.height / 2);
      free = stop.y + stop.height / 2 + GAP;
    }
  }
}

/** An arrow that skips a column gets a lane there, so that it passes behind no box. @param {Box[]} boxes @param {Arrow[]} arrows */
function layOut(boxes, arrows) {
  const columnOf = columns(arrows);
  /** @type {Map<string, Stop>} */
  const stops = new Map();
  const stopAt = (/** @type {string} */ key, column = columnOf(key)) => {
    const name = `${column} ${key}`;
    const stop = stops.get(name) ?? { column, height: column === columnOf(key) ? HEIGHT : 0, before: [], y: 0 };
    stops.set(name, stop);
    return stop;
  };
  for (const { key } of boxes) stopAt(key);
  const routes = arrows.map(([user, used]) => {
    const goesBack = columnOf(used) < columnOf(user);
    const [left, right] = goesBack ? [used, user] : [user, used];
    const through = [stopAt(left)];
    for (let column = columnOf(left) + 1; column <= columnOf(right); column++) {
      const next = stopAt(right, column);
      next.before.push(...through.slice(-1));
      through.push(next);
    }
    return { through, goesBack };
  });
  arrange([...stops.values()]);
  return { stops: [...stops.values()], stopAt, routes };
}

/** @param {Stop} stop */
const leftOf = ({ column }) => MARGIN + column * COLUMN;

/** One that goes back runs a little lower than the one that it answers. @param {{through: Stop[], goesBack: boolean}} route */
function arrow({ through, goesBack }) {
  const drop = goesBack ? 10 : 0;
  const curves = through.slice(1).map((to, index) => {
    const from = through[index] ?? to;
    const [start, end] = [leftOf(from) + WIDTH, leftOf(to)];
    const middle = (start + end) / 2;
    return `${index === 0 ? "M" : "L"}${start} ${from.y + drop} C${middle} ${from.y + drop} ${middle} ${to.y + drop} ${end} ${to.y + drop}`;
  });
  return svg("path", { d: curves.join(" "), [goesBack ? "marker-start" : "marker-end"]: "url(#arrowhead)" });
}

/** @param {Box[]} boxes @param {Arrow[]} arrows only between those boxes */
export function picture(boxes, arrows) {
  const { stops, stopAt, routes } = layOut(boxes, arrows);
  const drawn = boxes.map(({ key, title, detail, href, className }) => {
    const [x, y] = [leftOf(stopAt(key)), stopAt(key).y - HEIGHT / 2];
    return svg(
      "a",
      { href, class: className },
      svg("title", {}, `${title}, ${detail}`),
      svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: 6 }),
      svg("text", { x: x + 10, y: y + 19 }, cut(title, MAX_TITLE)),
      svg("text", { x: x + 10, y: y + 36, class: "detail" }, cut(detail, MAX_DETAIL)),
    );
  });
  const width = Math.max(...stops.map(leftOf)) + WIDTH + MARGIN;
  const height = Math.max(...stops.map(({ y }) => y)) + HEIGHT / 2 + MARGIN;
  const head = svg("marker", { id: "arrowhead", refX: 6, refY: 3, markerWidth: 6, markerHeight: 6, orient: "auto-start-reverse" }, svg("polygon", { points: "0 0 6 3 0 6" }));
  return svg("svg", { width, height, role: "group", "aria-label": "What uses what" }, head, ...routes.map(arrow), ...drawn);
}
