// The public API, and the browser's session with it.

/**
 * @typedef {{code: string, message: string, target?: string, details?: Problem[]}} Problem
 * @typedef {{id: string, name: string, type: string, location: string | null, tags: Record<string, string>,
 *   provisioningState: string, createdTime: string, changedTime: string}} Item
 * @typedef {{id: string, type: string, time: string, principal: string, correlationid: string, data: Item}} Change
 * @typedef {{stateful?: boolean, replacedIf?: string[], description?: string, defaultApiVersion?: string,
 *   apiVersions: Record<string, unknown>}} ResourceType
 * @typedef {{name: string, locations: Record<string, {servedBy: string, address?: string}>,
 *   resourceTypes: Record<string, ResourceType>, lastSweep: {status: string, endTime: string, error?: Problem} | null,
 *   health: {lastSuccessTime: string | null, lastErrorTime: string | null, lastError: Problem | null}}} Provider
 */

/**
 * @template T
 * @typedef {{value: T[], nextLink?: string, cursor?: string}} Page
 */

const ROOT = location.pathname.replace(/\/console(\/.*)?$/i, "");
const SESSION = `ucp-session${ROOT}`;

export class Refusal extends Error {
  /** @param {number} status @param {Partial<Problem> | undefined} problem */
  constructor(status, problem) {
    super(problem?.message ?? `The server answered ${status}.`);
    this.status = status;
    this.details = problem?.details;
  }
}

/** @returns {{token: string, principal: string} | null} */
export const session = () => JSON.parse(localStorage.getItem(SESSION) ?? "null");

/** Ends a session on the server, unless it has ended already. @param {string} token */
async function endSession(token) {
  try {
    await send("/sessions", { method: "DELETE", headers: { authorization: `Bearer ${token}` } });
  } catch (error) {
    const hadEnded = error instanceof Refusal && error.status === 401;
    if (!hadEnded) throw error;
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
export const path = (id) => id.split("/").map(encodeURIComponent).join("/");

/**
 * @param {string} target a path, or a link from a reply, which is followed here whatever host it names
 * @param {RequestInit} options
 */
export async function send(target, options) {
  const token = session()?.token;
  const headers = { ...(token && { authorization: `Bearer ${token}` }), ...options.headers };
  const url = ROOT + target.slice(target.startsWith("/") ? 0 : target.indexOf("/planes"));
  const response = await fetch(url, { ...options, headers }).catch((error) => {
    throw options.signal?.aborted ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.error);
}

/** @param {string} target @param {AbortSignal} signal */
export const get = async (target, signal) => (await send(target, { signal })).json();

/**
 * Reads pages until it has `wanted` items, since a page may be short.
 * @template T
 * @param {string} target @param {AbortSignal} signal
 * @returns {Promise<Page<T>>}
 */
export async function gather(target, signal, wanted = Infinity) {
  /** @type {Page<T>} */
  const all = { value: [], nextLink: target };
  while (all.nextLink && all.value.length < wanted) {
    /** @type {Page<T>} */
    const page = await get(all.nextLink, signal);
    Object.assign(all, { value: all.value.concat(page.value), nextLink: page.nextLink, cursor: all.cursor ?? page.cursor });
  }
  return all;
}

/** @param {number} milliseconds @param {AbortSignal} signal */
export async function pause(milliseconds, signal) {
  await new Promise((resolve) => setTimeout(resolve, milliseconds));
  signal.throwIfAborted();
}

/**
 * Follows a scope's changes until `signal`, through lost connections. Throws if the server refuses.
 * A hidden tab lets go of its connection, as a browser has only six for one server.
 * @param {string} scope @param {string} cursor @param {AbortSignal} signal
 * @param {(changes: Change[]) => void} onChanges @param {(isLive: boolean) => void} onLive
 */
export async function follow(scope, cursor, signal, onChanges, onLive = () => {}) {
  for (; ; await pause(1000, signal)) {
    if (document.hidden) continue;
    const hidden = new AbortController();
    document.addEventListener("visibilitychange", () => hidden.abort(), { signal: hidden.signal });
    try {
      const options = { signal: AbortSignal.any([signal, hidden.signal]), headers: { accept: "text/event-stream" } };
      const response = await send(`${path(scope)}/changes?after=${cursor}`, options);
      const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
      onLive(true);
      for (let rest = "", read = await reader?.read(); read && !read.done; read = await reader?.read()) {
        const blocks = (rest + read.value).split("\n\n");
        rest = blocks.pop() ?? "";
        const lines = blocks.flatMap((block) => block.split("\n"));
        const field = (/** @type {string} */ name) =>
          lines.filter((line) => line.startsWith(name)).map((line) => line.slice(name.length));
        cursor = field("id: ").pop() ?? cursor;
        onChanges(field("data: ").map((data) => JSON.parse(data)));
      }
    } catch (error) {
      if (error instanceof Refusal && error.status < 500 && error.status !== 429) throw error;
    } finally {
      hidden.abort();
    }
    onLive(false);
  }
}
