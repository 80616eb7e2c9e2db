// Where the page gets its conversations: from its own file, or from `server.py`.

const savedSource = {
  conversations: async () => GIVEN.conversations,
  why: async (line, text, step) => explain(line, text, step),
  async load(run) {
    const place = GIVEN.conversations.findIndex((each) => each.name === run.name);
    const encoded = atob(document.querySelectorAll(".packed")[place].textContent);
    const bytes = new Uint8Array(encoded.length);
    for (let at = 0; at < bytes.length; at++) bytes[at] = encoded.charCodeAt(at);
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  },
};

// A request may be slow because a long journal is being read, so the page says so long before it gives up.
const PATIENCE_MILLISECONDS = 4_000;
const TIMEOUT_MILLISECONDS = 60_000;
const TROUBLES = {
  waiting: "The server is not answering, so this page may be out of date. It goes on waiting.",
  offline: "The server cannot be reached. Is clearhead ui still running? This page goes on trying.",
  "old address": "The server has been started anew, under another address. Open the one that clearhead ui printed.",
};

// A failure of the connection, and not of the question. What was asked is asked again once the server is back.
class Unreachable extends Error {}

// `app.error` is what the server last said instead of the news, as when it cannot read the store.
function drawConnection(failure = "") {
  const [trouble, message] = [failure || (app.error ? "error" : ""), TROUBLES[failure] ?? app.error];
  const tone = { "": "good", waiting: "warn" }[trouble] ?? "bad";
  refill($("mode"), trouble || "live").className = `chip ${tone}`;
  refill($("trouble"), message).hidden = !trouble;
}

async function ask(path, query = {}) {
  const impatience = setTimeout(drawConnection, PATIENCE_MILLISECONDS, "waiting");
  const signal = AbortSignal.timeout(TIMEOUT_MILLISECONDS);
  const [response, text] = await fetch(`api/${path}?${new URLSearchParams(query)}`, { signal })
    .then(async (response) => [response, await response.text()])
    .catch(() => []);
  clearTimeout(impatience);
  const trouble = !response ? "offline" : response.status === 403 ? "old address" : "";
  drawConnection(trouble);
  if (trouble) throw new Unreachable("This will be shown when the server answers.");
  if (response.ok) return JSON.parse(text);
  throw new Error(response.status === 400 ? JSON.parse(text).error : `The server answered with ${response.status}.`);
}

const liveSource = {
  conversations: () => ask("conversations"),
  summary: (name) => ask("summary", { name }),
  // Only the server can look in the folders for what a search left out.
  async why(line, text, step) {
    const answer = explain(line, text, step);
    const isAbsent = ["never", "later", "other fork"].includes(answer.outcome);
    return isAbsent ? ask("why", { tip: line.tip.key, text, step }) : answer;
  },
  load: ({ name, edition, steps, strings }) =>
    ask("conversation", { name, edition, steps: steps.length, strings: strings.length }),
};

const IS_LIVE = GIVEN.conversations === null;
const source = IS_LIVE ? liveSource : savedSource;
