// A conversation as `recording.py` wrote it: a tree of steps, each holding only what it changed.

class Run {
  steps = [];
  strings = [];

  // `failures` are what the journal does not hold, such as the bench's failed checks.
  constructor(name, failures = []) {
    [this.name, this.failures] = [name, failures];
  }

  take(data) {
    if (data.edition !== this.edition) [this.steps, this.strings] = [[], []];
    this.strings = this.strings.concat(data.strings);
    this.steps = this.steps.concat(data.steps);
    [this.edition, this.summary] = [data.edition, data.summary];
    this.roots = [];
    this.steps.forEach((step, place) => {
      step.children = [];
      step.aside = data.asides[place];
      step.hasMissed = step.aside.lacked.length > 0;
      // Warnings and stops are shown as the verdict.
      step.signs = step.aside.signs.filter((sign) => !["warnings", "stops"].includes(sign.kind));
      step.tokens = sum(LAYERS, (layer) => step.sent.layers[layer]);
      step.verdict = step.sent.handoff ? "stop" : step.sent.warnings.length ? "warn" : "go";
      step.failures = this.failures.filter((each) => each.step === step.number);
      const report = step.aside.spends.at(-1);
      step.hits = report ? report.cached / (report.cached + report.new || 1) : step.cached / step.tokens;
    });
    data.age.forEach((place, age) => {
      this.steps[place].age = age;
      this.tries(this.steps[place]).push(this.steps[place]);
    });
    this.leaves = this.steps.filter((step) => !step.children.length).sort((a, b) => a.age - b.age);
    return this;
  }

  step(key) {
    return this.steps.find((each) => each.key === key);
  }

  // The step and its siblings, oldest first. More than one make a fork.
  tries(step) {
    return step.parent === null ? this.roots : this.steps[step.parent].children;
  }

  // The line that goes through a step and on to its newest descendant.
  lineThrough(step) {
    const family = [step];
    for (const member of family) family.push(...member.children);
    return new Line(
      this,
      family.reduce((newest, each) => (each.age > newest.age ? each : newest)),
    );
  }
}

class Line {
  steps = [];
  texts = [];

  constructor(run, leaf) {
    this.run = run;
    for (let step = leaf; step; step = run.steps[step.parent]) this.steps.push(step);
    this.steps.reverse();
    for (const step of this.steps) {
      for (const text of step.texts) {
        this.texts.push({ ...text, text: run.strings[text.text], step: step.number, omissions: [] });
      }
      for (const [place, ...omission] of step.omissions) {
        const [outcome, rule, story, setting, advice] = omission.map((each) => run.strings[each]);
        this.texts[place].omissions.push({ step: step.number, outcome, rule, story, setting, advice });
      }
    }
    this.sent = this.texts.filter((text) => text.is_sent).sort((a, b) => compareOrder(a.order, b.order));
  }

  get tip() {
    return this.steps.at(-1);
  }

  get isNewest() {
    return this.tip.key === this.run.leaves.at(-1).key;
  }

  packet(at) {
    return this.sent.filter((text) => text.step <= at && !(text.omissions[0]?.step <= at));
  }

  // The text that a citation names. A ref may point into it, as e41/items/3 does.
  source(ref) {
    const whole = ref.split(/[/ ]/)[0];
    return this.texts.find((text) => text.ref === whole || text.ref?.startsWith(`${whole}.`));
  }

  // The request as JSON text. It is never parsed here, which would round large numbers and reorder keys.
  request(at) {
    const { strings } = this.run;
    const messages = [];
    let framed;
    for (const step of this.steps.slice(0, at)) {
      messages.length = step.kept;
      for (const each of step.added) messages.push(strings[each]);
      if (step.frame) framed = step;
    }
    const history = (lead) => `[${[lead.slice(1, -1), ...messages].filter(Boolean).join(",")}]`;
    const field = ([key, value]) =>
      `${JSON.stringify(key)}:${key === framed.historyKey ? history(strings[value]) : strings[value]}`;
    return `{${framed.frame.map(field).join(",")}}`;
  }
}

function compareOrder(first, second) {
  const place = first.findIndex((value, at) => value !== second[at]);
  return place < 0 || place >= second.length ? first.length - second.length : first[place] - second[place];
}
