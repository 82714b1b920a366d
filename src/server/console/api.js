// The public API, and the browser's session with it. Reads outlast a restart of the server; writes are sent once.

/**
 * @typedef {{code: string, message: string, target?: string, details?: Problem[]}} Problem
 * @typedef {{id: string, name: string, type: string, location: string | null, tags: Record<string, string>,
 *   provisioningState: string, createdTime: string, changedTime: string, staple?: string}} Item
 * @typedef {{id: string, type: string, time: string, principal: string, correlationid: string, data: Item}} Change
 * @typedef {{stateful?: boolean, replacedIf?: string[], childTypes?: string[], description?: string, defaultApiVersion?: string,
 *   apiVersions: Record<string, {schema?: unknown} | null>}} ResourceType
 * @typedef {{address?: string, status: string, error?: Problem, failingSince?: string}} Instance
 * @typedef {{name: string, locations: Record<string, {servedBy: string, address?: string, addresses?: string[], instances?: Instance[]}>,
 *   resourceTypes: Record<string, ResourceType>, lastSweep: {status: string, endTime: string, error?: Problem} | null,
 *   health: {lastSuccessTime: string | null, lastErrorTime: string | null, lastError: Problem | null}}} Provider
 */

/**
 * @template T
 * @typedef {{value: T[], nextLink?: string, cursor?: string}} Page
 */

const ROOT = location.pathname.replace(/\/console(\/[^/]*)?$/i, "");
export const SESSION = `ucp-session${ROOT}`;
const RETRY_PAUSE = 1000;
/** Longer than the server lets a read wait, and than two heartbeats of a stream. */
const PATIENCE = 25_000;

class Refusal extends Error {
  /** @param {number} status 0 if no answer came @param {Partial<Problem> | undefined} problem */
  constructor(status, problem) {
    super(problem?.message ?? `The server answered ${status}.`);
    this.status = status;
    this.code = problem?.code;
    this.details = problem?.details;
  }
}

const unreachable = () => new Refusal(0, { message: "The server cannot be reached." });

/** @param {unknown} error @param {...number} statuses */
export const hasStatus = (error, ...statuses) => error instanceof Refusal && statuses.includes(error.status);

/** Whether the server is away or busy. A 502 or 504 without a code is from a proxy in front. @param {unknown} error */
export const mayPass = (error) => error instanceof Refusal && (hasStatus(error, 0, 429, 503) || (hasStatus(error, 502, 504) && !error.code));

/** The reads that are waiting for the server, each with its reason. @type {Map<object, string>} */
const waiting = new Map();

/** Sends `change` when `outage` may have changed. */
export const connection = new EventTarget();

/** Why what is shown may be out of date, if it may. */
export const outage = () => [...waiting.values()].at(0);

/** @param {object} read @param {unknown} [error] nothing once it works, or is given up */
function report(read, error) {
  if (error instanceof Error) waiting.set(read, error.message);
  else if (!waiting.delete(read)) return;
  connection.dispatchEvent(new Event("change"));
}

/** @returns {{token: string} | null} */
export function session() {
  try {
    return JSON.parse(localStorage.getItem(SESSION) ?? "null");
  } catch {
    return null;
  }
}

/** Ends a session on the server, unless it has ended already. @param {string} token */
async function endSession(token) {
  try {
    await send("/sessions", { method: "DELETE", headers: { authorization: `Bearer ${token}` } });
  } catch (error) {
    if (!hasStatus(error, 401)) throw error;
  }
}

/** The session is kept if the server could not end it, so that the user can try again. */
export async function signOut() {
  const current = session();
  if (current) await endSession(current.token);
  localStorage.removeItem(SESSION);
}

/** @param {string} ticket */
export async function signIn(ticket) {
  const response = await send("/sessions", { method: "POST", body: JSON.stringify({ ticket }) });
  const replaced = session();
  localStorage.setItem(SESSION, await response.text());
  // No button could end it later. A failure here must not undo the sign-in.
  if (replaced) await endSession(replaced.token).catch(() => {});
}

/** @param {string} id */
export function path(id) {
  const segments = id.split("/");
  // The browser would resolve these, and so call for something else.
  if (segments.includes(".") || segments.includes("..")) throw new Error(`“${id}” is not an ID.`);
  return segments.map(encodeURIComponent).join("/");
}

/** A text in a `$filter`. @param {string} text */
export const quote = (text) => `'${text.replaceAll("'", "''")}'`;

/** Makes one request, once. @param {string} target a path with its query @param {RequestInit} options */
export async function send(target, options) {
  const token = session()?.token;
  const headers = { ...(token && { authorization: `Bearer ${token}` }), ...options.headers };
  const response = await fetch(ROOT + target, { ...options, headers }).catch(() => {
    throw unreachable();
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Refusal(response.status, body?.error);
}

/** Waits for the time, and then for as long as the tab is hidden. @param {number} milliseconds @param {AbortSignal} signal */
export async function pause(milliseconds, signal) {
  await new Promise((resolve) => setTimeout(resolve, milliseconds));
  if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  signal.throwIfAborted();
}

/**
 * Repeats `attempt` until it works, or fails for good. It calls `recovered` if it is under way but does not end.
 * @template T
 * @param {AbortSignal} signal @param {(recovered: () => void) => Promise<T>} attempt
 */
export async function persist(signal, attempt) {
  const recovered = () => report(attempt);
  signal.addEventListener("abort", recovered);
  try {
    for (; ; await pause(RETRY_PAUSE, signal)) {
      try {
        return await attempt(recovered);
      } catch (error) {
        signal.throwIfAborted();
        if (!mayPass(error)) throw error;
        report(attempt, error);
      }
    }
  } finally {
    signal.removeEventListener("abort", recovered);
    recovered();
  }
}

/** Reads one of the server's own routes. @param {string} target @param {AbortSignal} signal @returns {Promise<any>} */
export function get(target, signal) {
  return persist(signal, async () => {
    const response = await send(target, { signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE)]) });
    return response.json().catch(() => Promise.reject(unreachable()));
  });
}

/**
 * Reads pages until it has `wanted` items, since a page may be short. The `nextLink` that it returns is a target.
 * @template T
 * @param {string} target @param {AbortSignal} signal
 * @returns {Promise<Page<T>>}
 */
export async function gather(target, signal, wanted = Infinity) {
  const [list] = target.split("?");
  /** @type {Page<T>} */
  const all = { value: [], nextLink: target };
  while (all.nextLink && all.value.length < wanted) {
    /** @type {Page<T>} */
    const page = await get(all.nextLink, signal);
    all.value.push(...page.value);
    all.cursor ??= page.cursor;
    // Behind another proxy, only the query of the server's link is sure to be right.
    all.nextLink = page.nextLink && list + new URL(page.nextLink).search;
  }
  return all;
}

/**
 * Whether the user's roles allow an action: `read`, `write`, `delete` or `NAME/action`, alone or after a type.
 * @param {string} action @param {string} scope @param {AbortSignal} signal @returns {Promise<boolean>}
 */
export async function may(action, scope, signal) {
  const { allowed } = await get(`/permissions?scope=${encodeURIComponent(scope)}&action=${encodeURIComponent(action)}`, signal);
  return allowed[action];
}

/**
 * Reads a stream of events to its end.
 * @param {Response} response @param {(field: (name: string) => string[]) => void} onBlocks
 */
async function readEvents(response, onBlocks) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const read = await reader?.read().catch(() => {});
    if (!read || read.done) return;
    const blocks = (rest + read.value).split("\n\n");
    rest = blocks.pop() ?? "";
    const lines = blocks.flatMap((block) => block.split("\n"));
    onBlocks((name) => lines.filter((line) => line.startsWith(`${name}: `)).map((line) => line.slice(name.length + 2)));
  }
}

/**
 * Follows a scope's changes until `signal`, through lost connections. Throws if the server refuses.
 * A hidden tab lets go of its connection, as a browser has only six for one server.
 * @param {string} scope @param {string} cursor @param {AbortSignal} signal @param {(changes: Change[]) => void} onChanges
 * @returns {Promise<never>}
 */
export function follow(scope, cursor, signal, onChanges) {
  return persist(signal, async (recovered) => {
    if (document.hidden) await pause(0, signal);
    const dropped = new AbortController();
    const drop = () => dropped.abort();
    let silence = setTimeout(drop, PATIENCE);
    document.addEventListener("visibilitychange", drop, { signal: dropped.signal });
    try {
      const options = { signal: AbortSignal.any([signal, dropped.signal]), headers: { accept: "text/event-stream" } };
      const response = await send(`${path(scope)}/changes?after=${cursor}`, options);
      recovered();
      await readEvents(response, (field) => {
        clearTimeout(silence);
        silence = setTimeout(drop, PATIENCE);
        cursor = field("id").pop() ?? cursor;
        onChanges(field("data").map((data) => JSON.parse(data)));
      });
    } finally {
      clearTimeout(silence);
      drop();
    }
    throw new Refusal(0, { message: "The stream of changes has ended." });
  });
}
