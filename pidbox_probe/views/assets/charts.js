// The charts. They are drawn again for the width of the screen, the theme, and paper.
const isInferred = document.body.dataset.basis === "inferred";
const BLUE = "#2f7fc6", ORANGE = "#e08a1e", GREEN = "#2a9d6f", GREY = "#8794a5", RED = "#d1494e";
const PALETTE = [BLUE, ORANGE, GREEN, "#9467bd", RED, "#17a9bd", "#b0a11f", "#d377b8", GREY];
const PRINT_WIDTH = 680;
const CHARACTER_WIDTH = 7;
let isPrinting = false;

// Plotly reads tags and %{...} in its labels, so text from the wire is written as entities.
const inert = (text) => text.replace(/[&<>%]/g, (char) => `&#${char.charCodeAt(0)};`);
const pale = (colour, alpha) => colour + Math.round(alpha * 255).toString(16).padStart(2, "0");
const indices = (list) => list.map((_, index) => index);
const longest = (labels) => Math.max(...labels.map((label) => label.length)) * CHARACTER_WIDTH;
const widthOf = (id) => (isPrinting ? PRINT_WIDTH : document.getElementById(id).parentElement.clientWidth);
const themed = (name) =>
  isPrinting ? { ink: "#1c2430", line: "#d9dee5" }[name]
    : getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// Positions are numbers, since two names may be cut to the same label.
const named = (labels) => ({ tickvals: indices(labels), ticktext: labels.map(inert), showgrid: false });
// Left to itself, an axis of small counts has ticks at fractions.
const whole = (most) => (most <= 6 ? { dtick: 1, range: [0, Math.max(most, 1) * 1.05] } : { tickformat: ",d", rangemode: "tozero" });

// A name keeps its end, which is where pods differ.
function fitted(name, width) {
  const most = Math.floor(width / CHARACTER_WIDTH);
  return name.length <= most ? name : `${name.slice(0, (most - 1) / 2)}…${name.slice(-most / 2)}`;
}

function plot(id, traces, height, { xaxis, yaxis, ...layout } = {}) {
  const axis = { gridcolor: themed("line"), zeroline: false, automargin: true, fixedrange: true };
  Plotly.newPlot(id, traces, {
    height, width: widthOf(id), dragmode: false,
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", colorway: PALETTE,
    font: { color: themed("ink"), family: "system-ui, sans-serif", size: 12 },
    margin: { l: 10, r: 10, t: 24, b: 24 }, legend: { orientation: "h", y: 1, yanchor: "bottom", traceorder: "normal" },
    xaxis: { ...axis, ...xaxis }, yaxis: { ...axis, ...yaxis }, ...layout,
    // Under a finger, a swipe over a chart must scroll the page.
  }, { displayModeBar: false, staticPlot: matchMedia("(pointer: coarse)").matches });
}

// Each label stands above its bar, so that a long name has the whole width.
function labelledBars(id, labels, traces, xaxis) {
  const annotations = labels.map((label, y) => ({
    text: inert(fitted(label, widthOf(id) - 30)), xref: "paper", x: 0, y: y - 0.18,
    xanchor: "left", yanchor: "bottom", showarrow: false,
  }));
  const bars = traces.map((trace) => ({
    y: indices(labels), ...(trace.mode ? {} : { type: "bar", orientation: "h", width: 0.36 }), ...trace,
  }));
  // In Firefox, the automatic margin leaves an axis title too little room.
  const titleRoom = xaxis?.title ? 40 : 0;
  plot(id, bars, 80 + titleRoom + 38 * labels.length, {
    margin: { l: 10, r: 10, t: 24, b: 24 + titleRoom },
    barmode: "stack", annotations, xaxis, showlegend: traces.length > 1,
    yaxis: { visible: false, range: [labels.length - 0.6, -0.8] },
  });
}

function bill({ rows }) {
  const bar = (name, key, colour) => ({
    name, x: rows.map((row) => row[key]), marker: { color: rows.map((row) => pale(colour, row.inferred ? 0.55 : 1)) },
  });
  labelledBars("bill", rows.map((row) => row.label), [bar("can be saved", "saved", ORANGE), bar("stays", "kept", BLUE)], {
    title: { text: "messages a second", standoff: 20 }, rangemode: "tozero",
  });
}

function fanout(chart) {
  const labels = [...chart.senders, ...chart.workers].map(([name, number]) => `${name}: ${count(number)}`);
  // A flow has four columns, and a label must fit between two of them.
  (longest(labels) + 40 < widthOf("fanout") / 3 ? fanoutFlow : fanoutBars)(chart);
}

function fanoutBars(chart) {
  // The line for many workers shows their mean, or it would dwarf the others.
  const workers = chart.workers.map(([name, received, ran, dropped, members]) =>
    [members > 1 ? `each of ${name}` : name, ...[received, ran, dropped].map((n) => Math.round(n / members))]);
  const bar = (name, value, color) => ({ name, x: workers.map(value), marker: { color: pale(color, isInferred ? 0.5 : 1) } });
  const bars = [
    bar("handled", (row) => row[2], GREEN),
    bar("discarded", (row) => row[3], ORANGE),
    bar("not known", (row) => Math.max(row[1] - row[2] - row[3], 0), GREY),
  ];
  const labels = workers.map(([name, received]) => `${name}: ${count(received)}`);
  const most = Math.max(...workers.map((row) => row[1]));
  labelledBars("fanout", labels, bars.filter((one, index) => index < 2 || one.x.some(Boolean)), whole(most));
}

function fanoutFlow({ senders, exchange, workers }) {
  const nodes = [], links = [];
  const node = (label, color) => nodes.push({ label: inert(label), color }) - 1;
  const link = (source, target, value, colour, observed) => {
    if (value > 0) links.push({ source, target, value, color: pale(colour, observed ? 0.45 : 0.16) });
  };
  const total = (column) => workers.reduce((sum, row) => sum + row[column], 0);
  const hub = node(exchange, GREY);
  const handled = node(`handled: ${count(total(2))}`, GREEN);
  const discarded = node(`discarded: ${count(total(3))}`, ORANGE);
  const unknown = node(`not known: ${count(total(1) - total(2) - total(3))}`, GREY);
  for (const [name, commands] of senders) link(node(`${name}: ${count(commands)}`, BLUE), hub, commands, BLUE, true);
  for (const [name, received, ran, dropped] of workers) {
    const worker = node(`${name}: ${count(received)}`, BLUE);
    link(hub, worker, received, BLUE, !isInferred);
    link(worker, handled, ran, GREEN, !isInferred);
    link(worker, discarded, dropped, ORANGE, !isInferred);
    link(worker, unknown, received - ran - dropped, GREY, !isInferred);
  }
  const columns = (rows) => Object.fromEntries(Object.keys(rows[0]).map((key) => [key, rows.map((row) => row[key])]));
  plot("fanout", [{
    type: "sankey", valueformat: ",d", arrangement: "fixed", textfont: { shadow: "none", color: themed("ink") },
    node: { ...columns(nodes), pad: 16, thickness: 14, line: { width: 0 } }, link: columns(links),
  }], Math.max(280, 36 * workers.length));
}

function load({ start, step, series, gaps, peak }) {
  const traces = series.map(([name, y]) => ({
    type: "bar", name: inert(name), y, x: y.map((_, i) => utc(start + (i + 0.5) * step)), width: step * 900,
  }));
  traces.push({
    mode: "markers", name: "busiest second", x: [utc(peak.t + 0.5)], y: [peak.commands], cliponaxis: false,
    marker: { symbol: "diamond", size: 9, color: themed("ink") },
  });
  const shapes = gaps.map(([since, until]) => ({
    type: "rect", x0: utc(since), x1: utc(until), yref: "paper", y0: 0, y1: 1, layer: "below",
    fillcolor: pale(RED, 0.16), line: { width: 0 },
    label: gaps.length < 12 ? { text: "gap", textposition: "top center" } : undefined,
  }));
  const range = [utc(start), utc(start + series[0][1].length * step)];
  plot("load", traces, widthOf("load") < 500 ? 280 + 10 * traces.length : 280, {
    barmode: "stack", showlegend: true, shapes, margin: { l: 45, r: 45, t: 24, b: 24 }, yaxis: whole(peak.commands),
    xaxis: { type: "date", range, ticks: "outside", tickcolor: themed("line"), nticks: Math.floor(widthOf("load") / 110) + 1, tickangle: 0 },
  });
}

function matrix({ workers, methods, handled, received }) {
  const text = handled.map((row, y) => row.map((n, x) => `${count(n)} of ${count(received[y][x])}`));
  const labels = workers.map((name) => fitted(name, Math.max(widthOf("matrix") / 3, 150)));
  // On a narrow screen it scrolls sideways. Paper has only so many columns.
  const cellWidth = longest([...methods, ...text.flat()]) + 6;
  const fits = Math.max(Math.floor((PRINT_WIDTH - longest(labels)) / cellWidth), 1);
  const cut = (row) => (isPrinting ? row.slice(0, fits) : row);
  const leftOut = methods.length - cut(methods).length;
  plot("matrix", [{
    type: "heatmap", z: handled.map(cut), zmin: 0, showscale: false, xgap: 2, ygap: 2, hoverinfo: "text",
    text: text.map(cut), texttemplate: "%{text}",
    textfont: { color: themed("ink"), size: 11, style: isInferred ? "italic" : "normal" },
    colorscale: [[0, pale(GREY, 0.1)], [1, pale(BLUE, isInferred ? 0.3 : 0.7)]],
  }], 70 + 24 * workers.length, {
    width: Math.max(widthOf("matrix"), longest(labels) + cut(methods).length * cellWidth),
    xaxis: { ...named(cut(methods)), side: "top", tickangle: 0, title: { text: leftOut ? `${leftOut} more methods do not fit` : "" } },
    yaxis: { ...named(labels), autorange: "reversed" },
  });
}

function latency({ from_ms, replies }) {
  plot("latency", [{ type: "bar", x: from_ms.map(String), y: replies, marker: { color: GREEN } }], 240, {
    xaxis: { type: "category", title: { text: "milliseconds, from" }, nticks: Math.floor(widthOf("latency") / 60), tickangle: 0 },
    yaxis: { title: { text: "replies" }, ...whole(Math.max(...replies)) },
  });
}

function tasks({ workers, active, reserved, concurrency, inferred }) {
  const most = Math.max(...workers.map((_, i) => Math.max(active[i] + reserved[i], concurrency[i])));
  labelledBars("tasks", workers, [
    { name: "active", x: active, marker: { color: GREEN } },
    { name: "reserved", x: reserved, marker: { color: ORANGE, pattern: { shape: inferred.map((is) => (is ? "/" : "")) } } },
    { mode: "markers", name: "slots", x: concurrency, marker: { symbol: "line-ns-open", size: 14, color: themed("ink") } },
  ], whole(most));
}

function drawCharts() {
  for (const [name, chart] of Object.entries({ bill, fanout, load, matrix, latency, tasks })) if (data[name]) chart(data[name]);
}

// A phone resizes the window's height as it scrolls.
let drawnWidth = innerWidth;
drawCharts();
addEventListener("resize", () => drawnWidth !== innerWidth && ((drawnWidth = innerWidth), drawCharts()));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);
addEventListener("beforeprint", () => { isPrinting = true; drawCharts(); });
addEventListener("afterprint", () => { isPrinting = false; drawCharts(); });
