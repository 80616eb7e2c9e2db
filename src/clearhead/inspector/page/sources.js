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

async function ask(path, query = {}) {
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`);
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

const liveSource = {
  conversations: () => ask("conversations"),
  summary: (name) => ask("summary", { name }),
  // Only the server can look in the folders for what a search left out.
  async why(line, text, step) {
    const answer = explain(line, text, step);
    return ["never", "later"].includes(answer.outcome) ? ask("why", { tip: line.tip.key, text, step }) : answer;
  },
  load: ({ name, edition, steps, strings }) =>
    ask("conversation", { name, edition, steps: steps.length, strings: strings.length }),
};

const IS_LIVE = GIVEN.conversations === null;
const source = IS_LIVE ? liveSource : savedSource;
