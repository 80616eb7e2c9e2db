// Tokens at each step, stacked by layer. Each series is one path, however many steps there are.

const PLOT = { left: 44, right: 8, top: 24, seam: 78, bottom: 188, strip: 199, stripHeight: 12, height: 232 };
const NEAR_STEPS = 120;
// A transcript or a budget of more than this many packets gets a smaller scale, so that the layers stay legible.
const HEADROOM = 3;

const chart = { isNear: false, isWhole: false };

function roundStep(span, count) {
  const power = 10 ** Math.floor(Math.log10(span / count || 1));
  return Math.max(
    [1, 2, 5, 10].map((each) => each * power).find((each) => span / each <= count),
    1,
  );
}

function multiples(step, from, to) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, place) => (first + place) * step);
}

function stepsInChart(line, at) {
  if (!chart.isNear) return line.steps;
  const page = Math.floor((at - 1) / (NEAR_STEPS / 2)) * (NEAR_STEPS / 2) - NEAR_STEPS / 4;
  const first = Math.max(Math.min(page, line.steps.length - NEAR_STEPS), 0);
  return line.steps.slice(first, first + NEAR_STEPS);
}

function drawChart(line, at) {
  const [steps, width] = [stepsInChart(line, at), $("chart").clientWidth];
  const key = [steps[0].number, steps.length, width, chart.isWhole].join();
  if (chart.line !== line || chart.key !== key) {
    Object.assign(chart, { line, key, steps, slot: (width - PLOT.left - PLOT.right) / steps.length });
    plot(line, steps, width);
  }
  const cursor = Math.max(chart.slot, 2);
  chart.cursor.setAttribute("x", chartX(at + 0.5) - cursor / 2);
  chart.cursor.setAttribute("width", cursor);
  $("chart").ariaValueMax = line.steps.length;
  $("chart").ariaValueNow = at;
  const { tokens, hasMissed } = line.steps[at - 1];
  $("chart").ariaValueText = `Step ${at}, ${number(tokens)} tokens${hasMissed ? ", missed" : ""}`;
}

const chartX = (at) => +(PLOT.left + (at - chart.steps[0].number) * chart.slot).toFixed(2);

// Up to `knee` tokens the scale is that of the packets. What is above shares a shaded band at the top.
function scaleOf(steps) {
  const peak = most(steps, (step) => step.tokens);
  const top = most(steps, (step) => Math.max(step.tokens, step.whole, step.sent.budget));
  const isTall = top > peak * HEADROOM;
  const isSplit = isTall && !chart.isWhole;
  const [knee, seam] = isSplit ? [peak * 1.2, PLOT.seam] : [top, PLOT.top];
  function y(tokens) {
    const above = tokens > knee ? ((tokens - knee) / (top - knee)) * (seam - PLOT.top) : 0;
    return +(PLOT.bottom - (Math.min(tokens, knee) / knee) * (PLOT.bottom - seam) - above).toFixed(1);
  }
  const ticks = [...multiples(roundStep(knee, 5), 0, knee), ...(isSplit ? [top] : [])];
  return { y, ticks, isTall, isSplit };
}

function plot(line, steps, width) {
  const { y, ticks, isTall, isSplit } = scaleOf(steps);
  const gap = chart.slot >= 6 ? Math.min(chart.slot * 0.12, 6) : 0;
  const bars = (low, high) =>
    steps
      .map((step) => [chartX(step.number) + gap, chartX(step.number + 1) - gap, low(step), high(step)])
      .map(([left, right, from, to]) => `M${left} ${from}V${to}H${right}V${from}z`)
      .join("");
  const below = (step, count) => y(sum(LAYERS.slice(0, count), (layer) => step.sent.layers[layer]));
  const stripEnd = PLOT.strip + PLOT.stripHeight;
  const label = (x, at, text, anchor) => svg("text", { x, y: at, "text-anchor": anchor }, text);

  const trace = (name, point) => svg(`path.${name}`, { d: `M${steps.map(point).join("L")}` });

  function marks(name, test, shape, at) {
    const d = steps.filter(test).map((step) => `M${chartX(step.number + 0.5)} ${at}${shape}`);
    return svg(`path.${name}`, { d: d.join("") });
  }

  const isDense = chart.slot * steps.length < 12 * steps.filter((step) => step.folds).length;
  chart.cursor = svg("rect.cursor", { y: 2, height: stripEnd + 1, rx: 3 });
  const tip = h(".tip", { hidden: "" });
  const picture = svg(
    "svg",
    { width, height: PLOT.height, "aria-hidden": true, onpointermove: (event) => hover(event, tip) },
    isSplit && [
      svg("path.band", { d: `M${PLOT.left} ${PLOT.top}H${width - PLOT.right}V${PLOT.seam}H${PLOT.left}z` }),
      label(PLOT.left + 6, PLOT.top + 14, "smaller scale", "start"),
    ],
    ticks.map((tokens) => [
      svg("path.grid", { d: `M${PLOT.left} ${y(tokens)}H${width - PLOT.right}` }),
      label(PLOT.left - 8, y(tokens) + 4, brief(tokens), "end"),
    ]),
    multiples(roundStep(steps.length, Math.max(width / 80, 2)), steps[0].number, steps.at(-1).number).map((at) =>
      label(Math.min(chartX(at + 0.5), width - 18), PLOT.height - 4, number(at), "middle"),
    ),
    LAYERS.map((layer, place) =>
      svg(`path.layer.${layer}`, {
        d: bars(
          (step) => below(step, place),
          (step) => below(step, place + 1),
        ),
      }),
    ),
    trace("budget", (step) => `${chartX(step.number)} ${y(step.sent.budget)}H${chartX(step.number + 1)}`),
    trace("whole", (step) => `${chartX(step.number + 0.5)} ${y(step.whole)}h0`),
    label(PLOT.left - 8, stripEnd - 3, "cache", "end"),
    svg("path.miss", {
      d: bars(
        () => stripEnd,
        () => PLOT.strip,
      ),
    }),
    svg("path.hit", {
      d: bars(
        () => stripEnd,
        (step) => stripEnd - step.hits * PLOT.stripHeight,
      ),
    }),
    marks("fold", (step) => step.folds, isDense ? "m-.5 2h1v6h-1z" : "l5 5-5 5-5-5z", 6),
    marks("warn", (step) => step.verdict === "warn", "l5 9h-10z", PLOT.top - 9),
    marks("stop", (step) => step.verdict === "stop" || step.failures.length, "m-4.5 0h9v9h-9z", PLOT.top - 9),
    marks("fork", (step) => line.run.tries(step).length > 1, "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0", PLOT.bottom + 5),
    marks("sign", (step) => step.signs.length, "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0", PLOT.top - 4),
    svg("path.missed", {
      d: steps
        .filter((step) => step.hasMissed)
        .map((step) => `M${chartX(step.number + 0.5)} ${y(step.tokens) - 9}m-4-4l8 8m0-8l-8 8`)
        .join(""),
    }),
    chart.cursor,
  );
  fill($("chart"), picture, tip);
  drawLegend(line, isTall);
}

function drawLegend(line, isTall) {
  const entry = (name, text = name) => h("span", h(`i.${name}`), text);
  const any = (test) => line.steps.some(test);
  fill(
    $("legend"),
    LAYERS.map((layer) => entry(layer)),
    entry("budget", `budget ${brief(line.tip.sent.budget)}`),
    entry("whole", "full transcript"),
    entry("hit", "cache hits"),
    any((step) => step.folds) && entry("fold", "checkpoint"),
    any((step) => step.hasMissed) && entry("missed"),
    any((step) => step.signs.length) && entry("sign", "sign of harm"),
    any((step) => step.verdict === "warn") && entry("warn", "warning"),
    any((step) => step.verdict === "stop") && entry("stop"),
    any((step) => step.failures.length) && entry("stop", "failure"),
    any((step) => line.run.tries(step).length > 1) && entry("fork"),
  );
  function toggle(key, text) {
    function onclick() {
      chart[key] = !chart[key];
      drawChart(app.line, app.at);
    }
    return h("button.quiet", { id: key, "aria-pressed": String(chart[key]), onclick }, text);
  }
  refill(
    $("zoom"),
    isTall && toggle("isWhole", "One scale"),
    line.steps.length > NEAR_STEPS && toggle("isNear", "Zoom in"),
  );
}

function stepUnder(event) {
  const x = event.clientX - $("chart").getBoundingClientRect().left - PLOT.left;
  return chart.steps[Math.min(Math.max(Math.floor(x / chart.slot), 0), chart.steps.length - 1)];
}

function hover(event, tip) {
  const step = stepUnder(event);
  const row = (name, text, value) => [h("span", h(`i.${name}`), text), h("b", value)];
  fill(
    tip,
    h("strong", `Step ${number(step.number)}`),
    h("b", number(step.tokens)),
    LAYERS.toReversed().map((layer) => row(layer, layer, number(step.sent.layers[layer]))),
    row("whole", "full transcript", number(step.whole)),
    row("hit", "from the cache", percent(step.hits)),
    step.hasMissed && row("missed", "things lacked", number(step.aside.lacked.length)),
  );
  const x = chartX(step.number + 0.5);
  tip.hidden = false;
  tip.style.left = `${Math.max(x > $("chart").clientWidth / 2 ? x - tip.offsetWidth - 20 : x + 20, 0)}px`;
}
