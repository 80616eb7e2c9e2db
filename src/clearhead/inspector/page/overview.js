// The figures of a conversation, and those of one step.

const savingOf = (summary) => (summary.wholeDollars ? 1 - summary.dollars / summary.wholeDollars : 0);

function savingText(summary) {
  const points = Math.round(savingOf(summary) * 100);
  return h(`span.${points > 0 ? "good" : points < 0 ? "bad" : ""}`, `${points < 0 ? "−" : ""}${Math.abs(points)}%`);
}

function drawOverview(line) {
  const { run } = line;
  const { summary, steps } = run;
  const tile = (title, value, remark) => h(".tile", h("dt", title), h("dd", h("b", value), h("small", remark)));
  const [tokens, cached] = [sum(steps, (step) => step.tokens), sum(steps, (step) => step.hits * step.tokens)];
  const isObserved = line.tip.caveats.includes("observed");
  const reported = `${dollars(summary.reportedDollars)} as reported for ${counted(summary.reportedSteps, "step")}`;
  const overflow = ", past the model's window";
  const parent = parentOf(run.name, new Set(app.conversations.map((each) => each.name)));
  const children = app.conversations.filter((each) => each.name.startsWith(run.name + GIVEN.child));
  const remarks = [
    line.tip.model,
    counted(line.steps.length, "step"),
    run.leaves.length > 1 && `${counted(steps.length - line.steps.length, "more step")} on other forks`,
    children.length > 0 && `${counted(children.length, "subagent")}, billed apart`,
    summary.pricedAs && `no listed price, so priced as ${summary.pricedAs}`,
  ];
  refill(
    $("overview"),
    h("h1", run.name),
    h("p.dim", remarks.filter(Boolean).join(" · "), parent && [" · a subagent of ", link(parent, () => visit(parent))]),
    isObserved && h("p.notice", "Only observed: the model got the original requests. These packets were never sent."),
    line.tip.sent.unmanaged && h("p.notice", "The provider holds the history, so these estimates leave it out."),
    h(
      "dl.tiles",
      tile(
        isObserved ? "Bill, had they been sent" : "Bill",
        dollars(summary.dollars),
        summary.reportedSteps ? `estimated; ${reported}` : "estimated at list prices",
      ),
      tile(
        "Saving, net of cache losses",
        savingText(summary),
        `against ${dollars(summary.wholeDollars)} to send everything`,
      ),
      tile(
        "Peak context",
        number(most(steps, (step) => step.tokens)),
        `tokens, against ${number(most(steps, (step) => step.whole))}${summary.overflows ? overflow : ""}`,
      ),
      tile(
        "Cache hits",
        percent(cached / tokens),
        `with ${counted(steps.filter((step) => step.folds).length, "checkpoint")}`,
      ),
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
  const verdict = step.failures.length ? "failed" : step.verdict;
  $("step").max = line.steps.length;
  refill($("position"), `of ${number(line.steps.length)}`);
  refill($("tries"), tries.length > 1 && h("select", { id: "fork", "aria-label": "Fork", onchange }, tries.map(option)));
  refill($("verdict"), chip(verdict, { go: "good", warn: "warn" }[verdict] ?? "bad"));
  refill(
    $("behind"),
    !line.isNewest && h("p.notice", "The agent left this fork, by a retry or an edit, and went on in another. ", newest),
    isOvertaken && h("p.notice.plain", "The agent has gone on. ", newest),
  );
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
      report && fact("retries", number(retries)),
      summariser.length > 0 &&
        fact(
          "summariser",
          `${counted(summariser.length, "call")}, ${dollars(sum(summariser, (each) => each.dollars))}`,
        ),
    ),
    sent.compaction && h("p.notice.plain", `${fold}: ${sent.compaction}. `, compare),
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
