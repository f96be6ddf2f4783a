// Follows a stream of rtq's HTTP API from a page. It has no dependencies, so you may also copy it.

const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 10_000;

/**
 * Calls `onchange` with all the entries that count, oldest first, whenever they change.
 *
 * `url` is a task's or a sequence's stream. `token` is a function that returns a token, or a promise
 * of one, and is called for each connection. Returns a function that stops following.
 */
export function follow(url, { token, onchange }) {
  let entries = [];
  let cursor, source, reconnecting, reporting;
  let pause = FIRST_PAUSE_MS;
  let isOver = false;

  async function connect() {
    const address = new URL(url, location.href);
    if (cursor !== undefined) address.searchParams.set("after", cursor);
    try {
      address.searchParams.set("token", await token());
    } catch (error) {
      console.warn("rtq could not get a token, and will try again:", error);
      return reconnect();
    }
    if (isOver) return;
    source = new EventSource(address);
    source.onopen = () => (pause = FIRST_PAUSE_MS);
    source.onmessage = (event) => take(JSON.parse(event.data));
    // Left to itself, an EventSource would reuse an expired token, and give up at the first refusal.
    source.onerror = reconnect;
  }

  function reconnect() {
    source?.close();
    if (isOver) return;
    reconnecting = setTimeout(connect, pause);
    pause = Math.min(2 * pause, LONGEST_PAUSE_MS);
  }

  function take(entry) {
    cursor = entry.cursor;
    if (entry.kind === "attempt") entries = entries.filter((each) => each.cursor <= entry.value);
    else entries.push(entry);
    // Only a sequence's entries name their task, and its stream goes on after an end.
    if (entry.kind === "end" && !entry.task) disconnect();
    reporting ??= setTimeout(report); // Entries that arrive together are reported together.
  }

  function report() {
    reporting = undefined;
    onchange([...entries]);
  }

  function disconnect() {
    isOver = true;
    source?.close();
    clearTimeout(reconnecting);
  }

  connect();
  return () => {
    disconnect();
    clearTimeout(reporting);
  };
}
