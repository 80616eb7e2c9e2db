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

const ADDRESS_MILLISECONDS = 150;
const THEME_KEY = "clearhead theme";

const app = {
  conversations: [],
  name: "",
  version: "",
  line: null,
  at: 1,
  tab: "Packet",
  marked: "",
  // Someone has opened, scrolled or clicked something in this step, so a new step must not replace it.
  isReading: false,
  // A new step has come, and the page has stayed for that reason.
  isOvertaken: false,
};

function tell(message) {
  fill($("message"), message).hidden = !message;
  $("run").hidden = Boolean(message);
}

// A move that the user made. Each is an entry in the browser's history, but a run of single steps is only one.
function go(changes, isSingleStep = false) {
  if (isSingleStep && app.wasSingleStep) return show(changes);
  writeAddress("replaceState");
  show(changes);
  if (writeAddress("pushState")) app.wasSingleStep = isSingleStep;
}

function goToStep(key) {
  const { run } = app.line;
  if (run.step(key)) go({ line: run.lineThrough(run.step(key)), at: run.step(key).number });
}

function show(changes) {
  Object.assign(app, changes, { isReading: false, isOvertaken: false });
  app.at = Math.min(Math.max(Math.round(app.at) || 1, 1), app.line.steps.length);
  $("step").value = app.at;
  fill($("panel"), TABS[app.tab](app.line, app.line.steps[app.at - 1]).draw());
  drawAroundPanel();
}

function drawAroundPanel() {
  const { line, at } = app;
  const step = line.steps[at - 1];
  if (app.overviewed !== line) drawOverview((app.overviewed = line));
  drawChart(line, at);
  drawPosition(line, step);
  drawFacts(line, step);
  drawTabs(step);
  answerQuestion();
  clearTimeout(app.addressing); // browsers refuse to change the address as fast as a held key repeats
  app.addressing = setTimeout(writeAddress, ADDRESS_MILLISECONDS, "replaceState");
}

// The address names the line's last step, so that a copy of it opens the same try whatever the agent does later.
// A link changes the address at once, and its hashchange event comes later. Until then the address must stay.
function writeAddress(method) {
  const { name, line, at, tab, marked } = app;
  const hash = line && `#${new URLSearchParams({ f: line.tip.key, c: name, s: at, t: tab, ...(marked && { q: marked }) })}`;
  if (!hash || location.hash !== app.hash || hash === app.hash) return false;
  history[method](null, "", hash);
  app.hash = location.hash;
  return true;
}

function drawTabs(step) {
  const hadFocus = $("tabs").contains(document.activeElement);
  const tabs = Object.entries(TABS).map(([tab, panel]) => {
    const [{ count }, isSelected] = [panel(app.line, step), tab === app.tab];
    const attributes = {
      id: `tab-${tab}`,
      role: "tab",
      "aria-selected": String(isSelected),
      tabindex: isSelected ? 0 : -1,
    };
    return h("button", { ...attributes, onclick: () => go({ tab }) }, tab, count && h("span.dim", String(count)));
  });
  refill($("tabs"), tabs);
  $("panel").setAttribute("aria-labelledby", `tab-${app.tab}`);
  if (hadFocus) $(`tab-${app.tab}`).focus({ preventScroll: true });
}

// One question is on its way at a time. If the step, the line or the words have changed meanwhile, it is asked again.
async function answerQuestion() {
  const { line, at, marked, asked } = app;
  if (!line || app.isAsking || (asked?.line === line && asked.at === at && asked.marked === marked)) return;
  Object.assign(app, { isAsking: true, asked: { line, at, marked } });
  try {
    const answer = marked && (await source.why(line, marked, at));
    if (app.line === line) answer ? drawAnswer(answer, marked) : refill($("answer"));
  } catch (error) {
    app.isStalled ||= error instanceof Unreachable;
    refill($("answer"), h("p.notice", error.message));
  }
  app.isAsking = false;
  await answerQuestion();
}

const visit = (name) => (location.hash = new URLSearchParams({ c: name }));

async function openAddress() {
  clearTimeout(app.addressing);
  Object.assign(app, { hash: location.hash, wasSingleStep: false });
  const address = new URLSearchParams(app.hash.slice(1));
  const name =
    address.get("c") ??
    app.conversations.find((each) => !each.name.includes(GIVEN.child))?.name ??
    app.conversations[0]?.name;
  const listed = app.conversations.find((each) => each.name === name);
  let run = listed && app.line?.run.name === name && app.line.run;
  Object.assign(app, { name }, !run && { version: listed?.version, line: null });
  drawSidebar();
  if (!listed)
    return tell(
      name
        ? `There is no conversation ${name} here.`
        : "No conversation yet. Those of clearhead replay, serve and run appear here. For wrap or Context, give it and ui the same store.",
    );
  if (!run) {
    tell("Reading the journal…");
    run = new Run(name, listed.failures);
    try {
      run.take(await source.load(run));
    } catch (error) {
      app.isStalled ||= error instanceof Unreachable;
      return app.name === name && tell(error.message);
    }
    if (app.name !== name) return;
  }
  const line = run.lineThrough(run.step(address.get("f")) ?? run.leaves.at(-1));
  document.title = `${name} · Clearhead`;
  $("question").value = address.get("q") ?? "";
  tell("");
  show({
    line,
    at: Number(address.get("s") ?? line.steps.length),
    tab: Object.hasOwn(TABS, address.get("t")) ? address.get("t") : app.tab,
    marked: $("question").value.trim(),
  });
}

// Someone at the newest step follows the agent, also into a retry, unless they are reading that step or typing the
// number of another. Anyone else keeps their step and their panel, on the newest line if that passes through it.
async function catchUp(version) {
  const { run } = app.line;
  const data = await source.load(run);
  if (app.line?.run !== run) return;
  const { line, at } = app;
  const isAtEnd = line.isNewest && at === line.steps.length;
  const isBusy = app.isReading || $("step").value !== String(at);
  const [wasNewest, here] = [line.isNewest, line.steps[at - 1].key];
  const newest = run.take(data).lineThrough(run.leaves.at(-1));
  app.version = version;
  if ((isAtEnd && !isBusy) || !run.step(here)) return show({ line: newest, at: newest.steps.length });
  const isOnNewest = wasNewest && newest.steps[at - 1]?.key === here;
  app.line = isOnNewest ? newest : run.lineThrough(run.step(line.tip.key) ?? run.step(here));
  app.isOvertaken ||= isAtEnd && newest.tip.key !== here;
  drawAroundPanel();
}

async function watch() {
  const until = performance.now() + POLL_MILLISECONDS;
  try {
    const conversations = await source.conversations();
    const hasChanged = JSON.stringify(conversations) !== JSON.stringify(app.conversations);
    const listed = conversations.find((each) => each.name === app.name);
    const { isStalled } = app;
    Object.assign(app, { conversations, isStalled: false }, isStalled && { asked: null });
    if (hasChanged) drawSidebar();
    if (app.line && listed && listed.version !== app.version) await catchUp(listed.version);
    else if (app.name === "" || ((hasChanged || isStalled) && !(listed && app.line))) await openAddress();
    answerQuestion();
    app.error = "";
    if (IS_LIVE) await fetchSummaries(until);
  } catch (error) {
    if (!(error instanceof Unreachable)) {
      app.error = error.message;
      drawConnection();
    }
  }
  if (IS_LIVE) setTimeout(watch, Math.max(until - performance.now(), POLL_MILLISECONDS / 10));
}

function nextMarked(direction) {
  const steps = direction > 0 ? app.line.steps.slice(app.at) : app.line.steps.slice(0, app.at - 1).reverse();
  const isMarked = (step) => step.folds || step.verdict !== "go" || step.failures.length || step.signs.length;
  return steps.find(isMarked)?.number ?? app.at;
}

// Goes round the steps that missed, on every fork, in the order in which they were taken.
function goToMiss(direction, isSingleStep = false) {
  const [{ line }, { age }] = [app, app.line.steps[app.at - 1]];
  const missed = line.run.steps.filter((step) => step.hasMissed).sort((a, b) => direction * (a.age - b.age));
  const step = missed.find((each) => direction * (each.age - age) > 0) ?? missed[0];
  if (step) go({ line: line.steps.includes(step) ? line : line.run.lineThrough(step), at: step.number }, isSingleStep);
}

function onKey(event) {
  const { key, target } = event;
  if (key === "Escape") target.blur();
  if (!app.line || event.altKey || event.ctrlKey || event.metaKey || target.matches("input, select")) return;
  const [tabs, way] = [Object.keys(TABS), { ArrowLeft: -1, ArrowRight: 1 }[key]];
  const ends = target === $("chart") && { Home: 1, End: app.line.steps.length }[key];
  if (way && target.role === "tab") go({ tab: tabs.at((tabs.indexOf(app.tab) + way) % tabs.length) }, true);
  else if (way) go({ at: app.at + way * (event.shiftKey ? 10 : 1) }, true);
  else if (ends) go({ at: ends });
  else if (key === "[" || key === "]") go({ at: nextMarked(key === "]" ? 1 : -1) }, event.repeat);
  else if (key.toLowerCase() === "m") goToMiss(event.shiftKey ? -1 : 1, event.repeat);
  else if (tabs[key - 1]) go({ tab: tabs[key - 1] });
  else if (key === "/") $("question").focus();
  else return;
  event.preventDefault();
}

function onQuestion(event) {
  event.preventDefault();
  go({ marked: $("question").value.trim() });
}

function switchTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
  withStorage((storage) => storage.setItem(THEME_KEY, style.colorScheme));
}

// A browser may deny a page its storage, as in a mail client's preview. The theme then lasts until a reload.
function withStorage(use) {
  try {
    use(localStorage);
  } catch {}
}

withStorage((storage) => (document.documentElement.style.colorScheme = storage.getItem(THEME_KEY) ?? ""));
for (const id of ["answer", "facts", "panel"]) {
  for (const type of ["click", "focusin", "wheel"]) {
    const isUse = ({ target }) => type !== "wheel" || target.closest("pre");
    $(id).addEventListener(type, (event) => isUse(event) && (app.isReading = true), { capture: true, passive: true });
  }
}

addEventListener("hashchange", openAddress);
addEventListener("keydown", onKey);
addEventListener("resize", () => app.line && drawChart(app.line, app.at));
$("theme").addEventListener("click", switchTheme);
$("filter").addEventListener("input", drawSidebar);
$("back").addEventListener("click", () => go({ at: app.at - 1 }, true));
$("forward").addEventListener("click", () => go({ at: app.at + 1 }, true));
$("step").addEventListener("change", ({ target }) => go({ at: Number(target.value) }));
$("chart").addEventListener("click", (event) => go({ at: stepUnder(event).number }));
$("why").addEventListener("submit", onQuestion);
$("question").addEventListener("input", (event) => event.target.value || onQuestion(event));
watch();
