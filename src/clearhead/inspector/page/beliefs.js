// The belief state at a step: each claim with its sources, its life along the line, and every change to it.

const KINDS = {
  objective: "Objective",
  constraint: "Constraints",
  fact: "Facts",
  decision: "Decisions",
  assumption: "Assumptions",
  question: "Open questions",
  blocker: "Blockers",
  next: "Next",
};
const SAID_BY_USER = "user's word";
const USERS_SIDE = ["user", "attachment", "the user's program", "memory of the user's words"];
const TONES = {
  [SAID_BY_USER]: "warn",
  current: "accent",
  verified: "good",
  inferred: "warn",
  disputed: "bad",
  unknown: "",
  failed: "bad",
  proposed: "warn",
};
// Every tool call makes a claim, so calls stand last, and apart from the actions that somebody recorded.
const isCall = (claim) => claim.kind === "action" && claim.writer === "events";
const isRecorded = (claim) => claim.kind === "action" && !isCall(claim);
const GROUPS = [
  ...Object.entries(KINDS).map(([kind, title]) => [title, (claim) => claim.kind === kind]),
  ["Proposed actions", (claim) => isRecorded(claim) && claim.progress === "proposed"],
  ["Other recorded actions", (claim) => isRecorded(claim) && claim.progress !== "proposed"],
  ["Calls not known to be done", (claim) => isCall(claim) && claim.progress === "proposed"],
  ["Calls that failed", (claim) => isCall(claim) && claim.progress === "failed"],
  ["Calls that are done", (claim) => isCall(claim) && claim.progress === "done"],
];
const CLAIM_ROWS = 30;
const ACTION_ROWS = 6;

// For each claim, its revisions along the line, oldest first. Those after the last step count as that step's.
function livesOf(line) {
  if (line.lives) return line.lives;
  line.lives = new Map();
  for (const step of line.steps) {
    for (const revision of [...step.revisions, ...step.aside.revisions]) {
      if (!line.lives.has(revision.claim.id)) line.lives.set(revision.claim.id, []);
      line.lives.get(revision.claim.id).push({ ...revision, step: step.number });
    }
  }
  return line.lives;
}

const hasEnded = (claim) => claim.current === false;

// As `is_users_word` in prompts/beliefs.py: all that is known of such a claim is that the user said it.
const isFromUser = ({ author, authority }) =>
  USERS_SIDE.includes(author) || (authority === "instruction" && !author.startsWith("system"));
const isUsersWord = (claim) => claim.status === "verified" && claim.sources?.length && claim.sources.every(isFromUser);

// An instruction is neither true nor false: it stands, or it does not.
function standing(claim) {
  if (hasEnded(claim)) return "superseded";
  if (["objective", "constraint"].includes(claim.kind) && !claim.sides) return "current";
  return isUsersWord(claim) ? SAID_BY_USER : claim.status;
}

function lifeline(life, line, at) {
  const share = (steps) => `${(100 * steps) / line.steps.length}%`;
  const spans = life.map(({ claim, step }, place) => {
    const width = share((life[place + 1]?.step ?? line.steps.length + 1) - step);
    return !hasEnded(claim) && h(`i.${TONES[standing(claim)]}`, { style: { left: share(step - 1), width } });
  });
  return h("span.life", { "aria-hidden": true }, spans, h("i.now", { style: { left: share(at - 0.5) } }));
}

function citation(claim, source) {
  const quote = source.quote && source.quote !== claim.text && h("q", source.quote);
  const authority = source.authority === "untrusted" && chip("untrusted", "warn");
  return h(".citation", sourceLink(source.ref, source.quote), `${source.author}, ${source.date} `, authority, quote);
}

function claimRow(life, line, at) {
  const past = life.filter((revision) => revision.step <= at);
  const { claim } = past.at(-1);
  const cited = (each) => (each.sources ?? []).map((source) => citation(each, source));
  const writer = claim.writer !== "events" && `By the ${claim.writer}. `;
  const change = (each) => h("", `${capital(each.change)} at step `, stepLink(each.step), `: ${each.reason}`);
  return h(
    ".claim",
    h("", chip(standing(claim), TONES[standing(claim)])),
    h(
      "",
      h("p", claim.progress && chip(claim.progress, TONES[claim.progress]), claim.text),
      claim.sides ? claim.sides.map((side) => h(".side", h("p", side.text), cited(side))) : cited(claim),
      (writer || hasEnded(claim)) && h(".changes", writer, past.map(change)),
    ),
    lifeline(life, line, at),
  );
}

function beliefsPanel(line, { number: at }) {
  const lives = [...livesOf(line).values()].filter((life) => life[0].step <= at);
  const now = (life) => life.findLast((revision) => revision.step <= at).claim;
  const current = lives.filter((life) => !hasEnded(now(life)));
  const group = (title, some, limit) =>
    some.length > 0 && [heading(title), lastOf(some, limit, (life) => claimRow(life, line, at))];
  const draw = () => [
    !lives.length && empty("Nothing is believed yet."),
    GROUPS.map(([title, holds]) => {
      const some = current.filter((life) => holds(now(life)));
      return group(title, some, some.some((life) => isCall(now(life))) ? ACTION_ROWS : CLAIM_ROWS);
    }),
    group(
      "No longer held",
      lives.filter((life) => hasEnded(now(life))),
      ACTION_ROWS,
    ),
  ];
  return { count: current.filter((life) => !isCall(now(life))).length, draw };
}
