// The figures of a conversation, and those of one step.

const savingOf = (summary) => (summary.wholeDollars ? 1 - summary.dollars / summary.wholeDollars : 0);

function savingText(summary) {
  const points = Math.round(savingOf(summary) * 100);
  return h(`span.${points > 0 ? "good" : points < 0 ? "bad" : ""}`, `${points < 0 ? "−" : ""}${Math.abs(points)}%`);
}

const missedSteps = ({ risk }) => risk.steps - risk.steps_in_view;

// What a conversation is, where its figures are not those of live traffic.
function originNotice(summary) {
  const whose = summary.agent && ` (format: ${summary.agent})`;
  const [title, text] =
    {
      replay: ["This is a replay", ` of ${summary.file || "a log"}${whose}. No model saw these packets. `],
      observed: ["This was only observed.", " The model got the original requests, and never saw these packets. "],
      bench: ["This is a run of the bench.", " Its history is scripted. "],
    }[summary.kind] ?? [];
  return title && h("p.notice.accent", h("b", title), text, summary.meaning);
}

function riskTile(summary) {
  const [{ steps }, missed] = [summary.risk, missedSteps(summary)];
  if (!steps) return tile("Risk", h("span.dim", "not measured"), "no reply quoted or edited earlier text");
  const figure = h(`span.${missed ? "bad" : ""}`, { title: summary.riskText }, `${number(missed)} of ${number(steps)}`);
  const remark = `measured steps missed; ${summary.riskShare} had all in view. `;
  return tile("Risk", figure, [remark, missed > 0 && link("Next miss", () => goToMiss(1))]);
}

function basisOfBill({ kind, reportedDollars, reportedSteps }) {
  const calls = counted(reportedSteps, "call");
  if (!reportedSteps) return "estimated at list prices";
  if (kind === "replay") return `estimated; without Clearhead it really cost ${dollars(reportedDollars)} in ${calls}`;
  return `${kind === "observed" ? "estimated from" : "at list prices, with"} the usage reported for ${calls}`;
}

const tile = (title, value, remark) => h(".tile", h("dt", title), h("dd", h("b", value), h("small", remark)));

function drawOverview(line) {
  const { run } = line;
  const { summary, steps } = run;
  const [tokens, cached] = [sum(steps, (step) => step.tokens), sum(steps, (step) => step.hits * step.tokens)];
  const signs = sum(Object.values(summary.signs), (count) => count);
  const parent = parentOf(run.name, new Set(app.conversations.map((each) => each.name)));
  const children = app.conversations.filter((each) => each.name.startsWith(run.name + GIVEN.child));
  const remarks = [
    line.tip.model,
    counted(line.steps.length, "step"),
    line.tip.time > 0 && dateOf(line.tip.time),
    run.leaves.length > 1 && `${counted(steps.length - line.steps.length, "more step")} on other forks`,
    children.length > 0 && `${counted(children.length, "subagent")}, billed apart`,
    summary.pricedAs && `priced as ${summary.pricedAs}`,
  ];
  const notes = [
    summary.kind === "live" && summary.meaning,
    ...summary.notes,
    line.tip.sent.unmanaged && "The provider holds the history, so these estimates leave it out.",
  ];
  refill(
    $("overview"),
    h("h1", run.name),
    summary.title && h("p.task", summary.title),
    h("p.dim", remarks.filter(Boolean).join(" · "), parent && [" · a subagent of ", link(parent, () => visit(parent))]),
    originNotice(summary),
    h(
      "dl.tiles",
      tile(
        ["replay", "observed"].includes(summary.kind) ? "Bill, had they been sent" : "Bill",
        dollars(summary.dollars, summary.wholeDollars),
        basisOfBill(summary),
      ),
      tile("Saving", savingText(summary), `against ${dollars(summary.wholeDollars)} to send everything`),
      riskTile(summary),
      tile("Signs of harm", h(`span.${signs ? "warn" : ""}`, number(signs)), summary.signsText),
      tile(
        "Peak context",
        number(most(steps, (step) => step.tokens)),
        `tokens, against ${number(most(steps, (step) => step.whole))}`,
      ),
      tile(
        "Cache hits",
        percent(cached / tokens),
        `with ${counted(steps.filter((step) => step.folds).length, "checkpoint")}`,
      ),
    ),
    h(
      "ul.notes",
      notes.filter(Boolean).map((note) => h("li", note)),
    ),
  );
}

function drawPosition(line, step) {
  const tries = line.run.tries(step);
  const option = (each, place) =>
    h("option", { value: each.key, selected: each === step && "" }, `Try ${place + 1} of ${tries.length}`);
  const onchange = ({ target }) => goToStep(target.value);
  const newest = link("Go to the newest step", () => goToStep(app.line.run.leaves.at(-1).key));
  const isOvertaken = line.isNewest && app.isOvertaken;
  const troubles = [step.failures.length && "failed", step.hasMissed && "missed", step.verdict].filter(Boolean);
  const verdicts = troubles.length > 1 ? troubles.filter((each) => each !== "go") : troubles;
  $("step").max = line.steps.length;
  refill($("position"), `of ${number(line.steps.length)}`);
  refill($("tries"), tries.length > 1 && h("select", { id: "fork", "aria-label": "Fork", onchange }, tries.map(option)));
  refill($("verdict"), verdicts.map((each) => chip(each, { go: "good", warn: "warn" }[each] ?? "bad")));
  refill(
    $("behind"),
    !line.isNewest && h("p.notice", "The agent left this fork, by a retry or an edit, and went on in another. ", newest),
    isOvertaken && h("p.notice.plain", "The agent has gone on. ", newest),
  );
}

// Asks about the first line of a need that was out of view. A long line may have been cut in the middle of a word.
function askWhy(need) {
  const lines = need.text.split("\n").map((each) => each.trim());
  const asked = lines.filter(Boolean).map((each) => each.match(/^.{1,120}(?=\s|$)/s)?.[0] ?? each);
  const isLeftOut = (each) => !["seen", "never"].includes(explain(app.line, each, app.at).outcome);
  $("question").value = asked.find(isLeftOut) ?? asked[0];
  go({ marked: $("question").value });
  $("why").scrollIntoView({ block: "nearest" });
}

function lackedNotice({ needs, lacked }) {
  function item(need) {
    const longest = need.text.split("\n").reduce((a, b) => (b.trim().length > a.trim().length ? b : a));
    return h(
      "li",
      need.kind === "passage" ? [`The passage of ${need.path} that it edited: `] : [h("code", need.text), " "],
      link("Why?", () => askWhy(need)),
      need.ref && [" ", sourceLink(need.ref, longest)],
      need.kind === "passage" && block(need.text),
    );
  }
  const what = needs === 1 ? "the one thing" : `${number(lacked.length)} of the ${number(needs)} things`;
  const title = `This packet lacked ${what} that the reply quoted or edited.`;
  return h(".notice.bad.lacked", h("b", title), h("ul", lacked.map(item)));
}

function drawFacts(line, step) {
  const { sent, summariser } = step;
  const report = step.aside.spends.at(-1);
  const fact = (title, value) => h("span", h("span.dim", `${title} `), value);
  const share = (layer) => h(`i.${layer}`, { style: { width: `${(100 * sent.layers[layer]) / sent.budget}%` } });
  const retries = sum(step.aside.spends, (each) => each.retries + 1) - 1;
  const fold = step.folds ? `Checkpoint ${sent.checkpoint} was made here` : "Earlier content was rewritten here";
  const written = step.folds && line.sent.find((text) => text.step === step.number && isWritten(text));
  const compare = written && link(`See the ${written.name} beside what it replaced`, () => go({ tab: "Changes" }));
  refill(
    $("facts"),
    step.failures.map((each) => h(".notice.bad", h("b", each.title), h("p.cause", each.cause))),
    h(".meter", { "aria-hidden": true }, LAYERS.map(share)),
    h(
      "p.facts",
      h("span", h("b", number(step.tokens)), h("span.dim", ` of ${number(sent.budget)} tokens`)),
      LAYERS.map((layer) => h("span", h(`i.${layer}`), h("span.dim", `${layer} `), number(sent.layers[layer]))),
      fact(report ? "cached" : "cached, estimated", percent(step.hits)),
      report && fact("reported", `${number(report.cached + report.new)} in, ${number(report.output)} out`),
      fact("latency", report?.seconds == null ? "not reported" : `${report.seconds.toFixed(2)} s`),
      step.aside.needs > 0 && !step.hasMissed && fact("quoted or edited", `${number(step.aside.needs)}, all in view`),
      report && fact("retries", number(retries)),
      summariser.length > 0 &&
        fact(
          "summariser",
          `${counted(summariser.length, "call")}, ${dollars(sum(summariser, (each) => each.dollars))}`,
        ),
    ),
    sent.compaction && h("p.notice.plain", `${fold}: ${sent.compaction}. `, compare),
    step.hasMissed && lackedNotice(step.aside),
    step.signs.map((sign) => h("p.notice", `${capital(line.run.summary.signNouns[sign.kind])}: `, h("code", sign.text))),
    step === line.tip &&
      step.aside.reply.length > 0 &&
      h("p.notice.plain", "The log ends here. ", link("Read the final reply", () => go({ tab: "Calls" }))),
    sent.unmanaged && h("p.notice", "The provider holds this history, so the request passed through unmanaged."),
    sent.warnings.map((warning) => h("p.notice", `Warning: ${warning}`)),
    sent.handoff && h(".notice.bad", h("b", "The guard's verdict is to stop."), block(sent.handoff)),
  );
}

function drawAnswer(answer, question) {
  const [verdict, ...rest] = answer.lines;
  refill(
    $("answer"),
    h(
      `.answer.${answer.outcome === "seen" ? "good" : "warn"}`,
      h("p", h("b", verdict), chip(answer.outcome)),
      rest.length > 0 && h("p", rest.join(" "), answer.fork && [" ", link("Go there", () => goToStep(answer.fork))]),
      answer.excerpt &&
        h(".excerpt", answer.ref && sourceLink(answer.ref, question), h("code", marked(answer.excerpt, question))),
      answer.advice && h("p.dim", answer.advice),
    ),
  );
}
