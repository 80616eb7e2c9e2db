// The tabs of one step. Each takes a line and a step, and gives a count for its tab and a function that draws it.

const ROWS = 150;
const OPEN_ROWS = 6;
const NEARBY_STEPS = 12;

const empty = (text) => h("p.empty", text);
const heading = (title, remark) => h("h3", title, remark && h("span.dim", remark));
const stepLink = (at) => link(number(at), () => go({ at }));

function elsewhere(title, steps, at) {
  const others = [...new Set(steps)].filter((each) => each !== at);
  const near = others.sort((a, b) => Math.abs(a - at) - Math.abs(b - at)).slice(0, NEARBY_STEPS);
  const rest = others.length > near.length && `and ${number(others.length - near.length)} more`;
  return near.length > 0 && h("p.elsewhere", title, near.sort((a, b) => a - b).map(stepLink), rest);
}

function packetPanel(line, step) {
  const packet = line.packet(step.number);
  function draw() {
    const tools = packet.filter((text) => text.kind === "tool");
    const isHeld = (text) => text.kind === "tool" && !text.is_sent && text.step <= step.number;
    const declared = new Set(tools.map((text) => text.name));
    const held = [...new Map(line.texts.filter(isHeld).map((text) => [text.name, text])).values()];
    const group = (title, texts) =>
      texts.length > 0 &&
      folding(
        [h("span.ref"), h("span.origin", title), h("span.preview", texts.map((text) => text.name).join(", "))],
        "text.control",
        false,
        () =>
          h(
            ".nested",
            lastOf(texts, ROWS, (text) => textRow(text)),
          ),
      );
    const isNew = (text) => step.number > 1 && text.step === step.number;
    const rest = packet.filter((text) => text.kind !== "tool");
    return [
      group(counted(tools.length, "tool"), tools),
      group(
        "Tools that were held back",
        held.filter((text) => !declared.has(text.name)),
      ),
      lastOf(rest, ROWS, (text) => textRow(text, { isOpen: text === rest.at(-1), note: isNew(text) && "new" })),
    ];
  }
  return { draw };
}

// A brief or a summary, beside the messages and the earlier notes that it stands in for.
function writtenBesideReplaced(written, replaced) {
  const size = characters(replaced.map((text) => text.text).join(""));
  return [
    heading(`The ${written.name}, beside what it replaced`),
    h(
      ".pair.written",
      h("", h("h4", "Replaced", h("span.dim", size)), h(".rows", lastOf(replaced, ROWS, (text) => textRow(text)))),
      h("", h("h4", capital(written.name), h("span.dim", characters(written.text))), block(written.text, app.marked)),
    ),
  ];
}

const isWritten = (text) => text.kind === "checkpoint" && Boolean(text.name);

function changesPanel(line, step) {
  const came = line.sent.filter((text) => text.step === step.number);
  const left = line.sent.filter((text) => text.omissions[0]?.step === step.number);
  function draw() {
    const written = came.find(isWritten);
    // Messages that came and were folded in the same step were never in view.
    const isFolded = (text) => text.omissions[0]?.step === step.number && text.omissions[0].outcome === "folded";
    const isReplaced = (text) => isFolded(text) && (text.layer === "history" || isWritten(text));
    const replaced = written ? line.texts.filter(isReplaced).sort((a, b) => compareOrder(a.order, b.order)) : [];
    const shown = new Set(written && [written, ...replaced]);
    const joined = (texts, kind) =>
      texts
        .filter((text) => text.kind === kind && !shown.has(text))
        .map((text) => text.text)
        .join("\n\n");
    const rewritten = Object.entries({ checkpoint: written ? "The rest of the checkpoint" : "The checkpoint", system: "The system prompt" }).filter(
      ([kind]) => joined(left, kind) && joined(came, kind),
    );
    const others = (texts) => texts.filter((text) => !shown.has(text) && !rewritten.some(([kind]) => kind === text.kind));
    const before = line.steps[step.number - 2];
    const growth = step.tokens - (before?.tokens ?? 0);
    const size = `${counted(Math.abs(growth), "token")} ${growth < 0 ? "smaller" : "larger"}`;
    const how = left.length ? "Earlier content was rewritten" : "Nothing earlier was changed";
    return [
      h("p.dim", before ? `${how}, and the packet is ${size}.` : "This is the first packet."),
      written && writtenBesideReplaced(written, replaced),
      rewritten.map(([kind, title]) => [
        heading(title),
        sideBySide(["Before", joined(left, kind)], ["Now", joined(came, kind)]),
      ]),
      others(came).length > 0 && heading("Came into view"),
      lastOf(others(came), ROWS, (text) => textRow(text, { isOpen: came.length <= OPEN_ROWS })),
      others(left).length > 0 && heading("Left the view"),
      lastOf(others(left), ROWS, (text) => textRow(text, { note: `${text.omissions[0].outcome}: ${text.omissions[0].rule}` })),
    ];
  }
  return { count: `+${came.length}${left.length ? ` −${left.length}` : ""}`, draw };
}

function shortenedPanel(line, step) {
  const isResult = (text) => text.kind !== "thinking" && isShortened(text);
  const texts = line.packet(step.number).filter(isResult);
  const draw = () => [
    !texts.length && empty("No result in this packet is shortened."),
    lastOf(texts, ROWS, (text) => textRow(text, { isOpen: text === texts.at(-1) })),
    elsewhere(
      "Results were shortened at step",
      line.sent.filter(isResult).map((text) => text.step),
      step.number,
    ),
  ];
  return { count: texts.length, draw };
}

// A part of a reply that only a replay's log holds, as a text.
function loggedReply({ kind, name, text }) {
  const origin = { call: `the model's call of ${name}`, thinking: "the model's reasoning" }[kind];
  return { text, kind: origin ? kind : "assistant", origin: origin ?? "the model's own words", layer: "history" };
}

function callsPanel(line, step) {
  const next = line.steps[step.number];
  const isOfReply = (text) => text.step === step.number + 1 && text.layer === "history" && text.order[1] >= step.length;
  const fresh = line.texts.filter(isOfReply);
  const replaced = new Set(fresh.map((text) => line.texts[text.original]));
  const texts = [...step.aside.reply.map(loggedReply), ...fresh.filter((text) => !replaced.has(text))];
  const isModels = (text) => ["call", "assistant", "thinking"].includes(text.kind);
  const rows = (some) => lastOf(some, ROWS, (text) => textRow(text, { isOpen: texts.length <= OPEN_ROWS }));
  const [reply, results] = [texts.filter(isModels), texts.filter((text) => !isModels(text))];
  const draw = () =>
    next || texts.length
      ? [heading("The model's reply"), rows(reply), results.length > 0 && heading("What came back"), rows(results)]
      : empty(
          line.run.summary.kind === "replay"
            ? "The log ends before the model's reply."
            : "The journal gets a reply with the next request, and there is none yet.",
        );
  return { count: texts.filter((text) => text.kind === "call").length, draw };
}

const CAUSES = { request: "For the user's request", step: "For the next step", model: "Asked by the model" };

function searchView(search) {
  const { filters: fields = {}, ...others } = search.filters;
  const entries = [...Object.entries(others), ...Object.entries(fields)];
  const filters = entries.map(([key, value]) => chip(`${key}: ${[value].flat().join(", ")}`));
  const rejection = (each) => h("tr", h("td", each.source), h("td", each.candidate), h("td", each.reason));
  return h(
    ".search",
    h("h3", CAUSES[search.cause], chip(search.outcome, search.outcome === "found" ? "good" : "warn")),
    h(
      "dl.pairs",
      [h("dt", "Query"), h("dd", search.query)],
      [h("dt", "Sources"), h("dd", search.sources.join(", "))],
      [h("dt", "Filters"), h("dd", filters.length ? filters : "none")],
      [h("dt", "Shown"), h("dd", search.shown.length ? search.shown.map((ref) => sourceLink(ref)) : "nothing")],
      Object.entries(search.failures).map(([name, cause]) => [h("dt", "Failed"), h("dd", `${name}: ${cause}`)]),
    ),
    search.rejected.length > 0 &&
      h(
        "table",
        h(
          "tr",
          ["Source", "Left out", "Because"].map((each) => h("th", each)),
        ),
        search.rejected.map(rejection),
      ),
  );
}

function retrievalPanel(line, step) {
  const searches = [...step.searches, ...step.aside.searches];
  const others = line.steps.filter((each) => each.searches.length).map((each) => each.number);
  const draw = () => [
    searches.length ? searches.map(searchView) : empty("Nothing was searched for at this step."),
    elsewhere("There were searches at step", others, step.number),
  ];
  return { count: searches.length, draw };
}

function jsonPanel(line, step) {
  const remark = "The request as Clearhead handed it over, without cache markers, which the journal does not keep.";
  return { draw: () => [h("p.dim", remark), h(".tall", block(indented(line.request(step.number))))] };
}

// Shows the text behind a ref below the place where it is cited.
function sourceLink(ref, quote = "") {
  if (!app.line.source(ref)) return h("span.ref", ref);
  let shown;
  function toggle({ target }) {
    target.ariaExpanded = !shown;
    if (shown) return void (shown = shown.remove());
    const { text, origin, step } = app.line.source(ref);
    const holds = (form) => matcherOf(quote) && matcherOf(quote).test(form);
    const isDecoded = !holds(text) && holds(undecorated(text));
    const remark = isDecoded && ", shown without its escapes, colour codes and bars";
    const body = block(isDecoded ? undecorated(text) : text, quote);
    shown = h(".source", h("p.dim", `${capital(origin)}, which came at step `, stepLink(step), remark), body);
    target.parentElement.append(shown);
  }
  return h("button.link.ref", { onclick: toggle, "aria-expanded": "false" }, ref);
}
