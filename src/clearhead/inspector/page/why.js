// The look-up of `explain/why.py`, for a page that may have no server to ask. A test holds the two together.
// The words, the patterns and every omission come from there.

const [ESCAPES, DECORATION, SPACE] = ["escapes", "decoration", "space"].map((key) => RegExp(GIVEN.patterns[key], "g"));
const needleOf = (text) => text.replace(SPACE, " ").trim().toLowerCase();

// Only two words need a space between them. `isWhole` keeps the match to word edges.
function patternOf(wanted, isWhole) {
  const { letter } = GIVEN.patterns;
  const tokens = wanted.match(RegExp(`${letter}+|[^ ]`, "gu")) ?? [];
  const areWords = tokens.map((token) => RegExp(letter).test(token));
  const gap = (at) => (!at ? "" : areWords[at - 1] && areWords[at] ? "\\s+" : "\\s*");
  const body = tokens.map((token, at) => gap(at) + token.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("");
  const edge = (side, at) => (isWhole && areWords.at(at) ? `(?${side}!${letter})` : "");
  return edge("<", 0) + body + edge("", -1);
}

const undecorated = (text) =>
  text
    .replace(DECORATION, (match) => (match.startsWith("\n") ? "\n" : ""))
    .replace(ESCAPES, (match) => JSON.parse(`"${match}"`));

function excerptOf(text, pattern) {
  const head = text.kind === "candidate" ? "" : `${(text.kind === "call" && text.name) || ""} ${text.call ?? ""}`;
  for (const form of [...new Set([text.text, undecorated(text.text), head])].map((each) => each.replace(SPACE, " "))) {
    const found = pattern.exec(form.toLowerCase());
    if (!found) continue;
    const at = found.index;
    const [start, end] = [Math.max(at - GIVEN.excerptSide, 0), at + found[0].length + GIVEN.excerptSide];
    return (start ? "…" : "") + form.slice(start, end).trim().toWellFormed() + (end < form.length ? "…" : "");
  }
  return "";
}

// The copy to cite: the first, unless that is a search's hit and a message holds the text itself.
const sourceAmong = (hits) => (hits[0].is_search && hits.find((text) => text.ref && !text.is_search)) || hits[0];

// The first copy in the oldest step that brought one, on any fork.
function copyOnAnyFork(run, pattern) {
  for (const step of run.steps.toSorted((a, b) => a.age - b.age)) {
    const texts = step.texts.map((text) => ({ ...text, text: run.strings[text.text] }));
    const text = texts.find((each) => excerptOf(each, pattern));
    if (text) return { ...text, step: step.number, fork: step.key };
  }
}

function explain(line, question, step) {
  const say = (key, values) => GIVEN.words[key].replace(/\{(\w+)\}/g, (_, name) => values[name]);
  const origin = (text) => (text.ref ? say("labelled", text) : text.origin);
  const came = (text) => say(text.kind === "candidate" ? "kept" : "came", { step: text.step, origin: origin(text) });
  const omissions = (text) => text.omissions.filter((omission) => omission.step <= step);

  const wanted = needleOf(question);
  const [whole, loose] = [true, false].map((isWhole) => RegExp(patternOf(wanted, isWhole)));
  if (line.asked !== wanted) [line.asked, line.hits] = [wanted, line.texts.filter((text) => excerptOf(text, whole))];
  const { hits } = line;
  const { caveats } = line.steps[step - 1];
  const past = hits.filter((text) => text.step <= step);
  const [yes, no] = caveats.includes("observed") ? ["would", "would not"] : ["seen", "unseen"];
  const notes = caveats.filter((key) => key !== "held").map((key) => say(key));
  const lines = (verdict, ...rest) => [say(verdict, { step }), ...rest, ...notes];
  const about = (text) => ({ excerpt: excerptOf(text, whole), ref: text.ref ?? "" });

  const inView = past.filter((text) => text.is_sent && !omissions(text).length);
  if (inView.length) {
    const places = [...new Set(inView.map((text) => say(text.layer, { origin: origin(text) })))];
    const [first, source] = [sourceAmong(inView), sourceAmong(past)];
    const told = lines(yes, ...places.slice(0, GIVEN.mostPlaces), ...(source.ref && !first.ref ? [came(source)] : []));
    return { outcome: "seen", lines: told, ...about(first), ref: first.ref ?? source.ref ?? "", advice: "" };
  }
  if (caveats.includes("held"))
    return { outcome: "unknown", lines: lines("unknown", say("held")), ref: "", advice: "" };
  if (past.length) {
    const latest = most(past, (text) => text.omissions[0].step);
    const hit = sourceAmong(past.filter((text) => text.omissions[0].step === latest));
    const source = hit.ref || !hit.is_sent ? hit : sourceAmong(past);
    const repeated = source === hit ? [] : [say("repeated", { step: hit.step, origin: origin(hit) })];
    const last = most(past, (text) => (text.is_sent ? text.omissions[0].step - 1 : 0));
    const stories = omissions(hit).map((omission) => say("omission", omission));
    const told = lines(no, came(source), ...repeated, ...stories, last ? say("last", { step: last }) : say("not once"));
    return { outcome: hit.omissions[0].outcome, lines: told, ...about(source), advice: hit.omissions[0].advice };
  }
  if (hits.length) {
    const told = lines(no, say("later", { step: hits[0].step, origin: origin(hits[0]) }));
    return { outcome: "later", lines: told, ...about(hits[0]), advice: "" };
  }
  const elsewhere = line.run.leaves.length > 1 && copyOnAnyFork(line.run, whole);
  if (elsewhere) {
    const told = lines(no, say("other fork", elsewhere));
    return { outcome: "other fork", lines: told, ...about(elsewhere), ref: "", advice: "", fork: elsewhere.fork };
  }
  const inside = line.texts.find((text) => excerptOf(text, loose));
  if (inside) {
    const told = lines(no, say("inside", { origin: origin(inside) }));
    return { outcome: "never", lines: told, excerpt: excerptOf(inside, loose), ref: "", advice: say("fewer") };
  }
  const hasRefusals = line.texts.some((text) => text.kind === "candidate" && text.step <= step);
  const told = lines(no, say("never"), ...(hasRefusals ? [say("refusals")] : []));
  return { outcome: "never", lines: told, ref: "", advice: say("fewer") };
}
