"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const isInferred = document.body.dataset.basis === "inferred";
const BLUE = "#2f7fc6", ORANGE = "#e08a1e", GREEN = "#2a9d6f", GREY = "#8794a5", RED = "#d1494e";
const PALETTE = [BLUE, ORANGE, GREEN, "#9467bd", RED, "#17a9bd", "#b0a11f", "#d377b8", GREY];
const PRINT_WIDTH = 680, LISTED_CALLS = 200;
let isPrinting = false;

// Plotly reads tags and %{...} in its labels, so text from the wire is written as entities.
const inert = (text) => text.replace(/[&<>%]/g, (char) => `&#${char.charCodeAt(0)};`);
const count = (value) => (value === null ? "?" : value.toLocaleString("en"));
const span = (s) => (s === null ? "-" : s < 1 ? `${(s * 1000).toFixed(1)} ms` : `${s.toFixed(1)} s`);
const utc = (t) => new Date(t * 1000).toISOString().replace("T", " ").slice(0, 23);
const pale = (colour, alpha) => colour + Math.round(alpha * 255).toString(16).padStart(2, "0");
const indices = (list) => list.map((_, index) => index);
const themed = (name) =>
  isPrinting ? { ink: "#1c2430", line: "#d9dee5" }[name]
    : getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// Positions are numbers, since two names may be cut to the same label.
const named = (labels) => ({ tickvals: indices(labels), ticktext: labels.map(inert), showgrid: false });

function plot(id, traces, height, { xaxis, yaxis, ...layout } = {}) {
  const element = document.getElementById(id);
  const axis = { gridcolor: themed("line"), zeroline: false, automargin: true };
  Plotly.react(element, traces, {
    height, width: isPrinting ? PRINT_WIDTH : element.parentElement.clientWidth,
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", colorway: PALETTE,
    font: { color: themed("ink"), family: "system-ui, sans-serif", size: 12 },
    margin: { l: 10, r: 10, t: 24, b: 24 }, legend: { orientation: "h", y: 1, yanchor: "bottom", traceorder: "normal" },
    xaxis: { ...axis, ...xaxis }, yaxis: { ...axis, ...yaxis }, ...layout,
  }, { displayModeBar: false });
}

function fanout({ senders, exchange, workers }) {
  const nodes = [], links = [];
  const node = (label, color) => nodes.push({ label: inert(label), color }) - 1;
  const link = (source, target, value, colour, observed) => {
    if (value > 0) links.push({ source, target, value, color: pale(colour, observed ? 0.45 : 0.16) });
  };
  const total = (column) => workers.reduce((sum, row) => sum + row[column], 0);
  const hub = node(exchange, GREY), unjudged = total(1) - total(2) - total(3);
  const handled = node(`handled: ${count(total(2))}`, GREEN);
  const discarded = node(`discarded: ${count(total(3))}`, ORANGE);
  const unknown = node(`not known: ${count(unjudged)}`, GREY);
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

function load({ start, step, series, gaps }) {
  const traces = series.map(([name, y]) => ({
    type: "bar", name: inert(name), y, x: y.map((_, i) => utc(start + (i + 0.5) * step)), width: step * 900,
  }));
  const shapes = gaps.map(([since, until]) => ({
    type: "rect", x0: utc(since), x1: utc(until), yref: "paper", y0: 0, y1: 1, layer: "below",
    fillcolor: pale(RED, 0.16), line: { width: 0 },
    label: gaps.length < 12 ? { text: "gap", textposition: "top center" } : undefined,
  }));
  plot("load", traces, 280, { barmode: "stack", showlegend: true, shapes, xaxis: { type: "date" } });
}

function matrix({ workers, methods, handled, received }) {
  plot("matrix", [{
    type: "heatmap", z: handled, zmin: 0, showscale: false, xgap: 2, ygap: 2, hoverinfo: "text",
    text: handled.map((row, y) => row.map((n, x) => `${count(n)} of ${count(received[y][x])}`)),
    texttemplate: "%{text}", textfont: { color: themed("ink"), size: 11, style: isInferred ? "italic" : "normal" },
    colorscale: [[0, pale(GREY, 0.1)], [1, pale(BLUE, isInferred ? 0.3 : 0.7)]],
  }], 70 + 24 * workers.length, {
    xaxis: { ...named(methods), side: "top" }, yaxis: { ...named(workers), autorange: "reversed" },
  });
}

function latency({ from_ms, replies }) {
  plot("latency", [{ type: "bar", x: from_ms.map(String), y: replies, marker: { color: GREEN } }], 240, {
    xaxis: { type: "category", title: { text: "milliseconds, from" } }, yaxis: { title: { text: "replies" } },
  });
}

function tasks({ workers, active, reserved, concurrency, inferred }) {
  const bar = (name, x, marker) => ({ type: "bar", orientation: "h", name, x, y: indices(workers), marker });
  plot("tasks", [
    bar("active", active, { color: GREEN }),
    bar("reserved", reserved, { color: ORANGE, pattern: { shape: inferred.map((is) => (is ? "/" : "")) } }),
    { mode: "markers", name: "slots", x: concurrency, y: indices(workers), marker: { symbol: "line-ns-open", size: 18, color: themed("ink") } },
  ], 90 + 26 * workers.length, {
    barmode: "stack", xaxis: { rangemode: "nonnegative", tickformat: ",d" }, yaxis: { ...named(workers), autorange: "reversed" },
  });
}

// Steps are evenly spaced, since a timeout is a thousand times longer than a reply.
function stepsOf(call) {
  const steps = [{ at: 0, from: 0, to: 1, colour: BLUE, text: "publish" }];
  call.lanes.forEach(([, addressed, receivedAt, repliedAt, late], index) => {
    const fate = addressed === null ? "delivered" : addressed ? "handled" : "discarded";
    const colour = addressed === false ? ORANGE : BLUE, dashed = call.basis === "inferred";
    if (call.basis !== "unknown") steps.push({ at: receivedAt, from: 1, to: index + 2, colour, dashed, text: fate });
    if (repliedAt !== null) steps.push({ at: repliedAt, from: index + 2, to: 0, colour: late ? RED : GREEN, text: late ? "late reply" : "reply" });
  });
  if (call.timeout) steps.push({ at: call.timeout, from: 0, to: 0, colour: RED, text: "timeout" });
  return steps.sort((a, b) => (a.at ?? 0) - (b.at ?? 0));
}

function sequence(call) {
  const lanes = ["caller", "exchange", ...call.lanes.map(([name]) => data.calls.names[name])];
  const steps = stepsOf(call);
  const traces = steps.map(({ from, to, colour, dashed }, y) => ({
    x: from === to ? [0, lanes.length - 1] : [from, to], y: [y, y], mode: "lines+markers", hoverinfo: "skip",
    line: { color: colour, width: 2, dash: from === to ? "dot" : dashed ? "dash" : "solid" },
    marker: { symbol: ["circle", "arrow"], angleref: "previous", size: from === to ? 0 : [6, 13] },
  }));
  const rows = steps.map(({ at, text, dashed }) => text + (dashed ? " (inferred)" : at === null ? "" : `, ${span(at)}`));
  plot("sequence", traces, (lanes.length > 6 ? 170 : 70) + 22 * steps.length, {
    showlegend: false,
    xaxis: { ...named(lanes), showgrid: true, side: "top", range: [-0.3, lanes.length - 0.5], fixedrange: true },
    yaxis: { ...named(rows), range: [steps.length - 0.4, -0.6], fixedrange: true },
  });
  document.getElementById("chosen").textContent =
    `${call.method} to ${call.to} at ${utc(call.t)} UTC. Deliveries are ${call.basis}.` +
    (call.more ? ` ${count(call.more)} more workers are not drawn.` : "");
}

const COLUMNS = [
  ["t", "Time", utc], ["method", "Method"], ["to", "To"], ["ticket", "Ticket", (ticket) => ticket.slice(0, 8)],
  ["deliveries", "Deliveries", count], ["discarded", "Discarded", count], ["replies", "Replies", count],
  ["slowest", "Slowest reply", span],
];
const WORD_COLUMNS = 4;
const list = { key: "t", direction: 1, chosen: data.calls && (data.calls.rows.find((call) => call.discarded && call.replies) ?? data.calls.rows[0]) };

function listCalls() {
  const words = document.getElementById("search").value.toLowerCase().split(/\s+/);
  const { key, direction } = list, value = (call) => call[key] ?? -1;
  const found = data.calls.rows
    .filter((call) => words.every((word) => `${call.method} ${call.to} ${call.ticket}`.toLowerCase().includes(word)))
    .sort((a, b) => direction * ((value(a) > value(b)) - (value(a) < value(b))));
  const body = document.querySelector("#calls tbody");
  body.replaceChildren();
  for (const call of found.slice(0, LISTED_CALLS)) {
    const row = Object.assign(body.insertRow(), { tabIndex: 0, className: call === list.chosen ? "chosen" : "" });
    COLUMNS.forEach(([name, , show = String], index) => {
      const cell = Object.assign(row.insertCell(), { textContent: show(call[name]) });
      cell.classList.toggle("n", index >= WORD_COLUMNS);
      cell.classList.toggle("inferred", call.basis === "inferred" && ["deliveries", "discarded"].includes(name));
    });
    row.onclick = () => {
      body.querySelector(".chosen")?.classList.remove("chosen");
      row.classList.add("chosen");
      sequence((list.chosen = call));
    };
    row.onkeydown = (event) => event.key === "Enter" && row.click();
  }
  document.getElementById("matches").textContent =
    `${count(found.length)} found` + (found.length > LISTED_CALLS ? `; the first ${LISTED_CALLS} are listed` : "");
}

function setUpCalls() {
  const head = document.querySelector("#calls thead tr");
  COLUMNS.forEach(([key, title], index) => {
    const cell = head.appendChild(document.createElement("th"));
    cell.classList.toggle("n", index >= WORD_COLUMNS);
    const button = cell.appendChild(Object.assign(document.createElement("button"), { textContent: title }));
    button.onclick = () => {
      Object.assign(list, { direction: list.key === key ? -list.direction : 1, key });
      for (const other of head.cells) other.removeAttribute("aria-sort");
      cell.setAttribute("aria-sort", list.direction > 0 ? "ascending" : "descending");
      listCalls();
    };
  });
  document.getElementById("search").oninput = listCalls;
  listCalls();
}

function draw() {
  for (const [name, chart] of Object.entries({ fanout, load, matrix, latency, tasks })) if (data[name]) chart(data[name]);
  if (data.calls) sequence(list.chosen);
}

if (data.calls) setUpCalls();
draw();
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
addEventListener("beforeprint", () => { isPrinting = true; draw(); });
addEventListener("afterprint", () => { isPrinting = false; draw(); });
