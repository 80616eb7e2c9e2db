// The list of conversations, with subagents under their parents.

const PAGE_OF_CONVERSATIONS = 30;
const TOTALLED = { live: "live run", observed: "observed run", replay: "replay" };

const sidebar = { limit: PAGE_OF_CONVERSATIONS, summaries: new Map(), listed: [] };

function parentOf(name, names) {
  const parent = name.slice(0, Math.max(name.lastIndexOf(GIVEN.child), 0));
  return !parent || names.has(parent) ? parent : parentOf(parent, names);
}

// The default tenant is a hash, which alone would fill the line.
function nameOverTenant(name) {
  const [, tenant, rest] = name.match(/^([^:]+):(.+)$/s) ?? [];
  return [h("b", rest ?? name), tenant && h("small.tenant", tenant)];
}

const summaryOf = (each) => each.summary ?? sidebar.summaries.get(each.name)?.summary;

function figuresOf(summary) {
  const missed = missedSteps(summary);
  return [
    h("span", dollars(summary.dollars, summary.wholeDollars)),
    h("span", "saving ", savingText(summary)),
    missed > 0 && h("span.bad", `${number(missed)} missed`),
  ];
}

// Each kind has a total of its own. The bench has none, since its runs are rivals.
function drawTotals(conversations) {
  const summaries = conversations.map(summaryOf).filter(Boolean);
  const kinds = Map.groupBy(summaries, (summary) => summary.kind);
  function total([kind, noun]) {
    const some = kinds.get(kind) ?? [];
    const added = (key) => sum(some, (each) => Math.round(each[key] * 1e6)) / 1e6;
    const all = { dollars: added("dollars"), wholeDollars: added("wholeDollars") };
    const [measured, missed] = [sum(some, (each) => each.risk.steps), sum(some, missedSteps)];
    const risk = `${number(missed)} of ${counted(measured, "measured step")} missed`;
    return (
      some.length > 0 &&
      h(
        "p",
        h("b", counted(some.length, noun), ": saving ", savingText(all)),
        h("small", `${dollars(all.dollars, all.wholeDollars)} against ${dollars(all.wholeDollars)}`),
        h("small", measured ? h(`span.${missed ? "bad" : ""}`, risk) : "risk not measured"),
      )
    );
  }
  const totals = conversations.length > 1 ? Object.entries(TOTALLED).map(total).filter(Boolean) : [];
  const unread = conversations.length - summaries.length;
  const rest = unread > 0 && h("small", `${number(unread)} more not counted yet`);
  refill($("totals"), totals, rest).hidden = !totals.length;
}

function drawSidebar() {
  const wanted = $("filter").value.trim().toLowerCase();
  const matching = app.conversations.filter((each) =>
    `${each.name}\n${summaryOf(each)?.title ?? ""}`.toLowerCase().includes(wanted),
  );
  const names = new Set(matching.map((each) => each.name));
  const families = Map.groupBy(matching, (each) => parentOf(each.name, names));
  const roots = families.get("") ?? [];
  const isMixed = new Set(matching.map((each) => summaryOf(each)?.kind).filter(Boolean)).size > 1;
  sidebar.listed = [];

  function item(each, parent) {
    const summary = summaryOf(each);
    const children = families.get(each.name)?.toReversed();
    const href = `#${new URLSearchParams({ c: each.name })}`;
    sidebar.listed.push(each);
    return h(
      "li",
      h(
        "a",
        { href, title: each.name, "aria-current": each.name === app.name && "page" },
        parent ? h("b", each.name.slice(parent.length + 1)) : nameOverTenant(each.name),
        summary?.title && h("small.title", { title: summary.title }, summary.title),
        h(
          "small",
          each.time > 0 && h("time", dateOf(each.time)),
          h("span", counted(each.steps, "step")),
        ),
        summary &&
          h(
            "small",
            isMixed && h("span", summary.kind),
            figuresOf(summary),
            each.failures?.length && h("span.bad", "failed"),
          ),
      ),
      children &&
        h(
          "ul",
          children.map((child) => item(child, each.name)),
        ),
    );
  }
  function showMore() {
    sidebar.limit += PAGE_OF_CONVERSATIONS;
    drawSidebar();
  }
  refill(
    $("conversations"),
    h(
      "ul",
      roots.slice(0, sidebar.limit).map((each) => item(each, "")),
    ),
    roots.length > sidebar.limit &&
      h("button.more", { onclick: showMore }, `${number(roots.length - sidebar.limit)} older`),
  );
  drawTotals(matching);
  $("filter").hidden = app.conversations.length < 8 && !wanted;
}

// A bill takes the server a pass over the conversation, so they are fetched one by one, and only for those listed.
async function fetchSummaries(until) {
  for (const { name, version } of sidebar.listed) {
    if (sidebar.summaries.get(name)?.version === version || performance.now() > until) continue;
    const summary = await source.summary(name).catch((error) => {
      if (error instanceof Unreachable) throw error;
    });
    sidebar.summaries.set(name, { version, summary });
    drawSidebar();
  }
}
