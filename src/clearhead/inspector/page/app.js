// What is selected, the address that says so, the keys, and the watch on a live store.

const POLL_MILLISECONDS = 1000;
const TABS = {
  Packet: packetPanel,
  Changes: changesPanel,
  Shortened: shortenedPanel,
  Calls: callsPanel,
  Retrieval: retrievalPanel,
  Beliefs: beliefsPanel,
  JSON: jsonPanel,
};

const app = { conversations: [], name: "", version: "", line: null, at: 1, tab: "Packet", marked: "" };

function tell(message) {
  fill($("message"), message).hidden = !message;
  $("run").hidden = Boolean(message);
}

function go(changes, isPanelKept = false) {
  const [line, at] = [app.line, app.at];
  Object.assign(app, changes);
  app.at = Math.min(Math.max(Math.round(app.at) || 1, 1), app.line.steps.length);
  const step = app.line.steps[app.at - 1];
  if (app.line !== line) drawOverview(app.line);
  drawChart(app.line, app.at);
  drawPosition(app.line, step);
  drawFacts(step);
  drawTabs(step, isPanelKept);
  if (app.marked && !isPanelKept && (app.line !== line || app.at !== at)) answerQuestion();
  const isNewest = app.line.tip === app.line.run.leaves.at(-1);
  const address = { c: app.name, s: app.at, t: app.tab, ...(isNewest ? {} : { f: app.line.tip.key }) };
  clearTimeout(app.addressing); // browsers refuse to change the address as fast as a held key repeats
  app.addressing = setTimeout(() => writeAddress(address), 150);
}

// A link changes the address at once, and its hashchange event comes later. Until then the address must stay.
function writeAddress(address) {
  if (location.hash !== app.hash) return;
  history.replaceState(null, "", `#${new URLSearchParams(address)}`);
  app.hash = location.hash;
}

function drawTabs(step, isPanelKept) {
  const hadFocus = $("tabs").contains(document.activeElement);
  const tabs = Object.entries(TABS).map(([tab, panel]) => {
    const [{ count, draw }, isSelected] = [panel(app.line, step), tab === app.tab];
    if (isSelected && !isPanelKept) fill($("panel"), draw()).setAttribute("aria-labelledby", `tab-${tab}`);
    const attributes = {
      id: `tab-${tab}`,
      role: "tab",
      "aria-selected": String(isSelected),
      tabindex: isSelected ? 0 : -1,
    };
    return h("button", { ...attributes, onclick: () => go({ tab }) }, tab, count && h("span.dim", String(count)));
  });
  fill($("tabs"), tabs);
  if (hadFocus) $(`tab-${app.tab}`).focus();
}

// One question is on its way at a time. If the step has changed meanwhile, it is asked again.
async function answerQuestion() {
  if (app.isAsking) return;
  const { line, at, marked } = app;
  app.isAsking = true;
  try {
    marked ? drawAnswer(await source.why(line, marked, at), marked) : fill($("answer"));
  } catch (error) {
    fill($("answer"), h("p.notice.bad", error.message));
  }
  app.isAsking = false;
  if (line !== app.line || at !== app.at || marked !== app.marked) await answerQuestion();
}

const visit = (name) => (location.hash = new URLSearchParams({ c: name }));

async function openAddress() {
  clearTimeout(app.addressing);
  app.hash = location.hash;
  const address = new URLSearchParams(app.hash.slice(1));
  const name =
    address.get("c") ??
    app.conversations.find((each) => !each.name.includes(GIVEN.child))?.name ??
    app.conversations[0]?.name;
  const listed = app.conversations.find((each) => each.name === name);
  let run = app.line?.run.name === name ? app.line?.run : undefined;
  Object.assign(app, { name, version: listed?.version, line: listed && run ? app.line : null });
  drawSidebar();
  if (!listed)
    return tell(
      name
        ? `There is no conversation ${name} here.`
        : "No conversation yet. Those of clearhead replay, serve and run appear here. For wrap or Context, give it and ui the same store.",
    );
  if (!run) {
    tell("Reading the journal…");
    run = new Run(name);
    try {
      run.take(await source.load(run));
    } catch (error) {
      return app.name === name && tell(error.message);
    }
    if (app.name !== name) return;
  }
  const line = run.lineThrough(run.steps.find((step) => step.key === address.get("f")) ?? run.leaves.at(-1));
  document.title = `${name} · Clearhead`;
  tell("");
  go({
    line,
    at: Number(address.get("s") ?? line.steps.length),
    tab: Object.hasOwn(TABS, address.get("t")) ? address.get("t") : app.tab,
  });
}

// Someone at the newest step follows the agent. Anyone else stays where they are, with their panel as it is.
async function catchUp(version) {
  const { run } = app.line;
  const data = await source.load(run);
  if (app.line?.run !== run) return;
  const [tip, isAtEnd] = [app.line.tip, app.at === app.line.steps.length];
  const follows = isAtEnd && tip === run.leaves.at(-1);
  run.take(data);
  const line = run.lineThrough((!follows && run.steps.find((step) => step.key === tip.key)) || run.leaves.at(-1));
  go({ line, version, at: follows ? line.steps.length : app.at }, !isAtEnd);
}

async function watch() {
  const until = performance.now() + POLL_MILLISECONDS;
  try {
    const conversations = await source.conversations();
    const hasChanged = JSON.stringify(conversations) !== JSON.stringify(app.conversations);
    const listed = conversations.find((each) => each.name === app.name);
    app.conversations = conversations;
    if (hasChanged) drawSidebar();
    if (app.line && listed && listed.version !== app.version) await catchUp(listed.version);
    else if (app.name === "" || (hasChanged && !(listed && app.line))) await openAddress();
    fill($("mode"), IS_LIVE ? "live" : "saved").className = IS_LIVE ? "chip good" : "chip";
    if (IS_LIVE) await fetchSummaries(until);
  } catch (error) {
    Object.assign(fill($("mode"), "offline"), { className: "chip bad", title: error.message });
  }
  if (IS_LIVE) setTimeout(watch, Math.max(until - performance.now(), POLL_MILLISECONDS / 10));
}

function nextMarked(direction) {
  const steps = direction > 0 ? app.line.steps.slice(app.at) : app.line.steps.slice(0, app.at - 1).reverse();
  return steps.find((step) => step.folds || step.verdict !== "go")?.number ?? app.at;
}

function onKey(event) {
  const { key, target } = event;
  if (key === "Escape") target.blur();
  if (!app.line || event.altKey || event.ctrlKey || event.metaKey || target.matches("input, select")) return;
  const [tabs, way] = [Object.keys(TABS), { ArrowLeft: -1, ArrowRight: 1 }[key]];
  const ends = target === $("chart") && { Home: 1, End: app.line.steps.length }[key];
  if (way && target.role === "tab") go({ tab: tabs.at((tabs.indexOf(app.tab) + way) % tabs.length) });
  else if (way) go({ at: app.at + way * (event.shiftKey ? 10 : 1) });
  else if (ends) go({ at: ends });
  else if (key === "[" || key === "]") go({ at: nextMarked(key === "]" ? 1 : -1) });
  else if (tabs[key - 1]) go({ tab: tabs[key - 1] });
  else if (key === "/") $("question").focus();
  else return;
  event.preventDefault();
}

function onQuestion(event) {
  event.preventDefault();
  go({ marked: $("question").value.trim() });
  answerQuestion();
}

function switchTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

addEventListener("hashchange", openAddress);
addEventListener("keydown", onKey);
addEventListener("resize", () => app.line && drawChart(app.line, app.at));
$("theme").addEventListener("click", switchTheme);
$("filter").addEventListener("input", drawSidebar);
$("back").addEventListener("click", () => go({ at: app.at - 1 }));
$("forward").addEventListener("click", () => go({ at: app.at + 1 }));
$("step").addEventListener("change", ({ target }) => go({ at: Number(target.value) }));
$("chart").addEventListener("click", (event) => go({ at: stepUnder(event).number }));
$("why").addEventListener("submit", onQuestion);
$("question").addEventListener("input", (event) => event.target.value || onQuestion(event));
watch();
