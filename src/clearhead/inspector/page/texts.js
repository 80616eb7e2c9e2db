// Draw one text: folded to a line, in full, or beside another.

const SHOWN_CHARACTERS = 40_000;
const LEAD_CHARACTERS = 2_000;
const PREVIEW_CHARACTERS = 200;

// As Python counts them: an emoji is one.
const characters = (text) => counted(text.replace(/[\u{10000}-\u{10ffff}]/gu, "_").length, "character");

function matcherOf(words) {
  const pattern = patternOf(needleOf(words), true);
  return pattern && RegExp(`(${pattern})`, "i");
}

// `draw` turns the text, or a stretch of it, into children. The rest waits for a click, since a result can be
// megabytes. The stretch holds the first match of `words`, and is scrolled to it.
function block(text, words = "", draw = (each) => marked(each, words)) {
  const match = matcherOf(words) && matcherOf(words).exec(text);
  const isFar = match && match.index + match[0].length > SHOWN_CHARACTERS;
  const start = isFar ? Math.max(match.index - LEAD_CHARACTERS, 0) : 0;
  const pre = h("pre", { tabindex: 0 }, draw(text.slice(start, start + SHOWN_CHARACTERS)));
  const toMatch = () => (pre.scrollTop = (pre.querySelector("mark")?.offsetTop ?? 0) - pre.clientHeight / 3);
  function showAll() {
    fill(pre, draw(text)).focus();
    toMatch();
  }
  const more = () => h("button.more", { onclick: showAll }, `Show all ${characters(text)}`);
  if (start) pre.prepend(more());
  if (text.length > start + SHOWN_CHARACTERS) pre.append(more());
  if (match) queueMicrotask(toMatch); // by then it is in the page
  return pre;
}

function marked(text, words) {
  const matcher = matcherOf(words);
  return matcher ? text.split(matcher).map((part, place) => (place % 2 ? h("mark", part) : part)) : text;
}

// Runs of lines, of which those that the other text lacks get a class.
function compared(text, other, name) {
  const bare = (line) => line.replace(/^\d*\|/, "").trim();
  const theirs = new Set(other.split("\n").map(bare));
  return block(text, app.marked, (shown) => {
    const runs = [];
    for (const line of shown.split("\n")) {
      const isOwn = !theirs.has(bare(line));
      if (runs.at(-1)?.isOwn !== isOwn && (bare(line) || !runs.length)) runs.push({ isOwn, lines: [] });
      runs.at(-1).lines.push(line);
    }
    return runs.map((run) => h(`span.run.${run.isOwn ? name : ""}`, marked(run.lines.join("\n") + "\n", app.marked)));
  });
}

function sideBySide([leftTitle, left], [rightTitle, right]) {
  const side = (title, text, other, name) =>
    h("", h("h4", title, h("span.dim", characters(text))), compared(text, other, name));
  return h(".pair", side(leftTitle, left, right, "gone"), side(rightTitle, right, left, "added"));
}

function bodyOf(text) {
  const original = app.line.texts[text.original];
  if (original?.text) return sideBySide(["Original", original.text], ["Sent", text.text]);
  return text.text ? block(text.text, app.marked) : h("p.dim", "It holds no readable text.");
}

const isShortened = (text) => text.rule && text.text.length < app.line.texts[text.original].text.length;

function folding(title, selector, isOpen, body) {
  const details = h(`details.${selector}`, { open: isOpen && "" }, h("summary", title), isOpen && body());
  details.addEventListener("toggle", () => details.children.length > 1 || details.append(body()));
  return details;
}

function textRow(text, { isOpen = false, note = "" } = {}) {
  const title = [
    h("span.ref", text.ref ?? ""),
    h("span.origin", capital(text.origin.replace(/^(the|an?) /, ""))),
    text.is_untrusted && chip("untrusted", "warn"),
    text.rule && text.rule !== GIVEN.fencedRule && chip(isShortened(text) ? `shortened: ${text.rule}` : text.rule, "accent"),
    note && chip(note),
    h("span.preview", text.text.slice(0, PREVIEW_CHARACTERS).replace(/[ \t\r\n]+/g, " ")),
  ];
  return folding(title, `text.${text.layer ?? ""}`, isOpen, () => bodyOf(text));
}

// Indents JSON text token by token.
function indented(json) {
  let depth = 0;
  const newline = () => `\n${"  ".repeat(depth)}`;
  return json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\}|\[\]|[{}[\],:]/g, (token) => {
    if (token.length > 1) return token;
    if (token === ":") return ": ";
    depth += "{[".includes(token) - "}]".includes(token);
    return "}]".includes(token) ? newline() + token : token + newline();
  });
}
