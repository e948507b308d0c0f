// The timeline: rows of lanes or of figures, on one axis of time.

const PALETTE = ["#2f7fc6", "#e08a1e", "#2a9d6f", "#9467bd", "#d1494e", "#17a9bd", "#c76b98", "#8794a5"];
// The service's own load is always there, so it stays in the background.
const FAINT = "rgba(135,148,165,0.35)";
// A cause keeps its colour from window to window.
const CAUSES = ["gossip", "heartbeats", "task-events", "liveness", "mingle", "polling", "commands"];
const ON_PAPER = { ink: "#1c2430", soft: "#566273", line: "#d9dee5", info: "#1f6fb5", warning: "#b86a00", error: "#c0282f", ok: "#1d7a54", alive: "#9cc7b4", change: "#7b4fb5" };
const [PRINT_WIDTH, LANE_HEIGHT, FIGURES_HEIGHT, LINE_HEIGHT, CHARACTER_WIDTH] = [680, 17, 62, 16, 6.6];
let isPrinting = false;

// Plotly reads tags and %{...} in its labels, so text from the wire is written as entities.
const inert = (text) => text.replace(/[&<>%]/g, (char) => `&#${char.charCodeAt(0)};`);
const themed = (name) => (isPrinting ? ON_PAPER[name] : getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim());

function colourOf({ name }, place) {
  if (name === "probe") return FAINT;
  return PALETTE[CAUSES.includes(name) ? CAUSES.indexOf(name) : place % PALETTE.length];
}

// Words, each with its colour if it has one, in lines that fit.
function wrapped(words, width) {
  const lines = [[]];
  let used = 0;
  for (const [word, colour] of words) {
    if (used && (used + word.length) * CHARACTER_WIDTH > width) [lines[lines.length], used] = [[], 0];
    lines.at(-1).push(colour ? `<span style="color:${colour}">■</span> ${inert(word)}` : `<b>${inert(word)}</b>`);
    used += word.length + (colour ? 3 : 1);
  }
  return lines.map((line) => line.join(" "));
}

function hoverText(text) {
  return text.split("\n").flatMap((line) => line.match(/.{1,70}(\s|$)|.{1,70}/g) ?? []).map(inert).join("<br>");
}

function laneTraces(lanes) {
  const lines = {};
  const dots = { x: [], y: [], text: [], customdata: [], mode: "markers", hoverinfo: "text", cliponaxis: false, marker: { color: [], symbol: [], size: [] } };
  const { since, until } = shownWindow();
  const dot = (t, y, symbol, size, tone, text, link) => {
    if (t < since || t > until) return;
    const values = { x: utc(t), y, text: hoverText(text), customdata: link ?? null };
    for (const [key, value] of Object.entries(values)) dots[key].push(value);
    for (const [key, value] of Object.entries({ color: themed(tone || "soft"), symbol, size })) dots.marker[key].push(value);
  };
  lanes.forEach((lane, y) => {
    for (const [start, end, tone, text, link] of lane.bars) {
      const line = (lines[tone] ??= { x: [], y: [], mode: "lines", hoverinfo: "skip", line: { color: themed(tone || "soft"), width: tone === "alive" ? 5 : 10 } });
      line.x.push(utc(start), utc(end), null);
      line.y.push(y, y, null);
      // A line has no text of its own, and a short one would not show.
      const dotsInIt = Math.min(Math.ceil(((end - start) / (until - since)) * 30), 100) || 1;
      const size = end - start < (until - since) / 150 && tone !== "alive" ? 9 : 1;
      for (let n = 0.5; n < dotsInIt; n++) dot(start + ((end - start) * n) / dotsInIt, y, "square", size, tone, text, link);
    }
  });
  lanes.forEach((lane, y) => lane.marks.forEach(([t, symbol, tone, text, link]) => dot(t, y, symbol, 9, tone, text, link)));
  const order = ["alive", "", "change", "info", "warning", "error"];
  return [...order.map((tone) => lines[tone]).filter(Boolean), { ...dots, marker: { ...dots.marker, opacity: 1, line: { width: 0 } } }];
}

function seriesTrace(series, place) {
  const { name, kind, width_s: width, points } = series;
  const color = colourOf(series, place);
  const common = { hovertemplate: `${inert(name)}: %{y:,.4~r}<br>%{x|%Y-%m-%d %H:%M:%S}<extra></extra>` };
  if (kind === "bars") {
    return { ...common, type: "bar", x: points.map(([t]) => utc(t)), y: points.map(([, y]) => y), offset: 0, width: width * 1000, marker: { color, opacity: 0.8, line: { width: 0 } } };
  }
  // Dots are read now and then, so only a gap parts them. A line is read all the time.
  const isApart = (before, t) => (kind === "line" ? t - before > 3 * width : data.timeline.gaps.some(([start, end]) => start < t && end > before + width));
  const [x, y] = [[], []];
  const add = (t, value) => { x.push(utc(t)); y.push(value); };
  points.forEach(([t, value], n) => {
    add(kind === "line" ? t : Math.min(Math.max(t + width / 2, data.timeline.since), data.timeline.until), value);
    if (n + 1 < points.length && !isApart(t, points[n + 1][0])) return;
    if (kind === "line") add(t + width, value);
    add(t + width, null);
  });
  return { ...common, x, y, mode: kind === "line" ? "lines" : "lines+markers", marker: { size: 3 }, line: { color, width: 1.8, shape: kind === "line" ? "hv" : "linear", dash: place && kind === "line" ? "dot" : "solid" } };
}

function highest(row) {
  const sums = {};
  for (const { kind, points } of row.series) for (const [t, y] of points) sums[t] = kind === "bars" ? (sums[t] ?? 0) + y : Math.max(sums[t] ?? 0, y);
  return Math.max(...Object.values(sums)) || 1;
}

// Plotly leaves out the parts of a time that are 0.
const secondsOf = (text) => Date.parse(`${(text + " 00:00".slice(text.length - 10)).replace(" ", "T")}Z`) / 1000;

function drawTimeline() {
  const chart = byId("timeline");
  const { gaps, notes } = data.timeline;
  // In a stack, the service's own load lies on top, so that the others start from 0.
  const ownLast = (a, b) => (a.name === "probe") - (b.name === "probe");
  const rows = data.timeline.rows.map((row) => ({ ...row, series: [...row.series].sort(ownLast) }));
  const isTouch = matchMedia("(pointer: coarse)").matches;
  const hint = isTouch || isPrinting || !rows.length ? "" : "Drag across it to narrow the page to that time.";
  byId("timeline-note").textContent = [rows.length ? "Times are UTC." : "Nothing was seen in this time.", hint, ...notes].join(" ");
  chart.hidden = !rows.length;
  if (!rows.length) return;

  const width = isPrinting ? PRINT_WIDTH : chart.parentElement.clientWidth;
  const labels = rows.flatMap((row) => row.lanes.map((lane) => lane.label.length));
  const margin = { l: Math.max(6, ...labels) * CHARACTER_WIDTH + 12, r: 28, t: 40, b: 46 };
  const titles = rows.map((row) => wrapped([...row.title.split(" ").map((word) => [word]), ...(row.title === "Workers running" ? [] : row.series).map((one, n) => [one.name, colourOf(one, n)])], width - 10));
  const heights = rows.map((row) => row.lanes.length * LANE_HEIGHT || FIGURES_HEIGHT);
  const inner = rows.reduce((sum, _, n) => sum + heights[n] + titles[n].length * LINE_HEIGHT + 16, 0);
  const { since, until } = shownWindow();
  const pad = Math.max((until - since) * 0.004, 0.001);
  const time = { type: "date", range: [utc(since - pad), utc(until + pad)], gridcolor: themed("line"), nticks: Math.floor((width - margin.l) / 110) + 1, tickangle: 0, zeroline: false };
  const layout = {
    width, height: inner + margin.t + margin.b, margin, showlegend: false, barmode: "stack", hovermode: "closest", annotations: [],
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", font: { color: themed("ink"), family: "system-ui, sans-serif", size: 11 },
    xaxis: { ...time, anchor: "free", position: 1, side: "top" }, xaxis2: { ...time, matches: "x", anchor: "free", position: 0, ticklabelstandoff: 6 }, shapes: [],
  };
  const traces = [];
  let top = inner;
  rows.forEach((row, n) => {
    top -= titles[n].length * LINE_HEIGHT + 16;
    const axis = `y${n ? n + 1 : ""}`;
    const xaxis = n && n === rows.length - 1 ? "x2" : "x";
    const most = row.series.length && highest(row);
    const tick = Number(most.toPrecision(2));
    layout[`yaxis${axis.slice(1)}`] = {
      domain: [Math.max(top - heights[n], 0) / inner, top / inner], anchor: xaxis, fixedrange: true, zeroline: false, ticklabelstandoff: 4, gridcolor: themed("line"),
      ...(row.lanes.length
        ? { range: [row.lanes.length - 0.5, -0.5], tickvals: row.lanes.map((_, y) => y), ticktext: row.lanes.map((lane) => inert(lane.label)), showgrid: false }
        : { range: [-most * 0.04, most * 1.1], tickvals: [0, tick], ticktext: ["0", count(tick)] }),
    };
    layout.annotations.push({ text: titles[n].join("<br>"), xref: "paper", yref: "paper", x: 0, y: top / inner, xshift: -margin.l, yshift: 1, xanchor: "left", yanchor: "bottom", align: "left", showarrow: false });
    traces.push(...(row.lanes.length ? laneTraces(row.lanes) : row.series.map(seriesTrace)).map((trace) => ({ ...trace, xaxis, yaxis: axis })));
    top -= heights[n];
  });
  layout.shapes = gaps.map(([start, end]) => ({ type: "rect", x0: utc(start), x1: utc(end), yref: "paper", y0: 0, y1: 1, fillcolor: "rgba(135,148,165,0.25)", line: { width: 0 } }));
  // Under a finger, a swipe must scroll the page.
  Plotly.react(chart, traces, layout, { displayModeBar: false, showTips: false, doubleClick: false, staticPlot: isTouch });
  for (const name of ["plotly_relayout", "plotly_click"]) chart.removeAllListeners(name);
  chart.on("plotly_relayout", (change) => {
    const range = ["xaxis", "xaxis2"].map((name) => [change[`${name}.range[0]`], change[`${name}.range[1]`]]).find(([start]) => start);
    if (range) go(windowParameters(...range.map(secondsOf)));
  });
  chart.on("plotly_click", ({ points: [{ customdata: link }] }) => link && go({ [link[0]]: link[1] }));
}
