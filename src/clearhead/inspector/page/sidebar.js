// The list of conversations, with subagents under their parents.

const PAGE_OF_CONVERSATIONS = 30;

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

function drawSidebar() {
  const wanted = $("filter").value.trim().toLowerCase();
  const matching = app.conversations.filter((each) => each.name.toLowerCase().includes(wanted));
  const names = new Set(matching.map((each) => each.name));
  const families = Map.groupBy(matching, (each) => parentOf(each.name, names));
  const roots = families.get("") ?? [];
  sidebar.listed = [];

  function item(each, parent) {
    const summary = each.summary ?? sidebar.summaries.get(each.name)?.summary;
    const children = families.get(each.name)?.toReversed();
    const href = `#${new URLSearchParams({ c: each.name })}`;
    sidebar.listed.push(each);
    return h(
      "li",
      h(
        "a",
        { href, title: each.name, "aria-current": each.name === app.name && "page" },
        parent ? h("b", each.name.slice(parent.length + 1)) : nameOverTenant(each.name),
        h(
          "small",
          h("span", counted(each.steps, "step")),
          summary && [h("span", dollars(summary.dollars)), h("span", "saving ", savingText(summary))],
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
