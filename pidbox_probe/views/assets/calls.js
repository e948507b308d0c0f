// The list of calls, the diagram of one, and the addresses that lead to them:
// #call=ID, #search=WORDS, #worker=NAME, #finding=KEY and #table=TITLE.
const LISTED_CALLS = 200;
const [CALLER, BROKER, WORKER] = [0, 1, 2];
const COLUMNS = [
  ["t", "Time", utc], ["method", "Method"], ["to", "To"], ["ticket", "Ticket", (ticket) => ticket.slice(0, 8) || "none"],
  ["deliveries", "Deliveries", count], ["discarded", "Discarded", count], ["replies", "Replies", count],
  ["slowest", "Slowest reply", span],
];
const WORD_COLUMNS = 4;
const list = { key: "t", direction: 1, chosen: null };

// Only what was seen, or is known not to have happened.
function stepsOf(call) {
  const isInferred = call.basis === "inferred";
  const steps = [{ at: 0, from: CALLER, to: BROKER, text: `published by ${call.sender ?? "an unknown sender"}` }];
  const missing = [];
  for (const [number, addressed, receivedAt, repliedAt, late, replies] of call.lanes) {
    const name = data.calls.names[number];
    if (call.basis !== "unknown") {
      const fate = addressed === false ? ", which discards it" : "";
      const text = `delivered to ${name}${fate}${isInferred ? " (inferred)" : ""}`;
      steps.push({ at: receivedAt, from: BROKER, to: WORKER, text, kind: [fate && "discarded", isInferred && "inferred"] });
    }
    if (repliedAt !== null) {
      const text = `${late ? "late reply" : "reply"} from ${name}${replies > 1 ? `, ${replies} times` : ""}`;
      steps.push({ at: repliedAt, from: WORKER, to: CALLER, text, kind: [late || replies > 1 ? "bad" : "reply"] });
    } else if (addressed && call.ticket) {
      missing.push(call.shows_silence
        ? { text: `no reply from ${name}`, kind: ["bad", "missing"] }
        : { text: `no reply was seen from ${name}; there may have been one`, kind: ["unseen", "missing"] });
    }
  }
  for (const number of call.unreached) steps.push({ text: `not delivered to ${data.calls.names[number]}`, kind: ["bad"] });
  const hasRunOut = (call.shows_silence && (missing.length || call.unreached.length)) || call.lanes.some((lane) => lane[4]);
  if (call.timeout && hasRunOut) steps.push({ at: call.timeout, text: "the caller's timeout runs out", kind: ["bad"] });
  steps.sort((a, b) => (a.at ?? 0) - (b.at ?? 0));
  return [...steps, ...missing.map((step) => ({ ...step, from: WORKER, to: CALLER }))];
}

function drawCall(call) {
  list.chosen = call;
  const heading = ["caller", "broker", "worker"].map((name) => element("span", {}, name));
  const steps = stepsOf(call);
  const silent = steps.filter(({ kind = [] }) => kind.includes("missing") && kind.includes("bad"));
  const rows = steps.map(({ at, from, to, text, kind = [] }) => {
    const arrow = from === undefined ? [] : [element("i", { className: `from-${from} to-${to}` })];
    return element(
      "li", { className: kind.filter(Boolean).join(" ") },
      element("span", { className: "lanes" }, ...arrow), element("span", {}, text), element("time", {}, at ? span(at) : ""),
    );
  });
  document.getElementById("sequence").replaceChildren(element("li", {}, element("span", { className: "lanes heading" }, ...heading)), ...rows);
  document.getElementById("chosen").replaceChildren(
    element("a", { href: `#call=${encodeURIComponent(call.id)}` }, `${call.method} to ${call.to}`),
    ` at ${utc(call.t)} UTC. `, call.ticket ? `Ticket ${call.ticket}.` : "It has no ticket, since it wants no reply.",
    ` Deliveries are ${call.basis}. `,
    element("strong", {}, silent.length ? `There was ${silent[0].text}${silent.length > 1 ? ", among others" : ""}.` : ""),
  );
  document.getElementById("left-out").textContent =
    call.more ? `${count(call.more)} more workers are not drawn. Missing, late and slow replies are drawn first.` : "";
}

// A word matches a call by its own text, or by the name of a worker that had a part in it.
function matcher(word) {
  const isNamed = data.calls.names.map((name) => name.toLowerCase().includes(word));
  const inSet = data.calls.sets.map((runs) => runs.some(([first, length]) => isNamed.slice(first, first + length).includes(true)));
  return (call) => inSet[call.workers]
    || `${call.method} ${call.to} ${call.id} ${call.sender ?? ""} ${call.arguments}`.toLowerCase().includes(word);
}

function listCalls() {
  const matchers = document.getElementById("search").value.toLowerCase().split(/\s+/).filter(Boolean).map(matcher);
  const value = (call) => call[list.key] ?? -1;
  const found = data.calls.rows
    .filter((call) => matchers.every((matches) => matches(call)))
    .sort((a, b) => list.direction * ((value(a) > value(b)) - (value(a) < value(b))));
  const rows = found.slice(0, LISTED_CALLS).map((call) => {
    const cells = COLUMNS.map(([name, , show = String], index) => {
      const cell = element("td", {}, show(call[name]));
      cell.classList.toggle("n", index >= WORD_COLUMNS);
      cell.classList.toggle("inferred", call.basis === "inferred" && ["deliveries", "discarded"].includes(name));
      return cell;
    });
    const row = element("tr", { tabIndex: 0, className: call === list.chosen ? "chosen" : "" }, ...cells);
    row.onclick = () => { location.hash = `call=${encodeURIComponent(call.id)}`; };
    row.onkeydown = (event) => event.key === "Enter" && row.click();
    return row;
  });
  document.querySelector("#calls tbody").replaceChildren(...rows);
  document.getElementById("matches").textContent =
    `${count(found.length)} found` + (found.length > LISTED_CALLS ? `; the first ${LISTED_CALLS} are listed` : "");
}

function setUpCalls() {
  const head = document.querySelector("#calls thead tr");
  COLUMNS.forEach(([key, title], index) => {
    const button = element("button", {}, title);
    const cell = head.appendChild(element("th", { className: index >= WORD_COLUMNS ? "n" : "" }, button));
    button.onclick = () => {
      Object.assign(list, { direction: list.key === key ? -list.direction : 1, key });
      for (const other of head.cells) other.removeAttribute("aria-sort");
      cell.setAttribute("aria-sort", list.direction > 0 ? "ascending" : "descending");
      listCalls();
    };
  });
  document.getElementById("search").oninput = listCalls;
  const { rows, cited } = data.calls;
  drawCall(rows.find((call) => call.id === cited) ?? rows.find((call) => call.discarded && call.replies)
    ?? rows.find((call) => call.replies) ?? rows[0]);
  listCalls();
}

function followAddress() {
  const [[kind, value] = []] = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
  document.querySelector(".target")?.classList.remove("target");
  let target;
  if (kind === "call" && data.calls) {
    const { rows } = data.calls;
    const call = rows.find((one) => one.id === value) ?? rows.find((one) => one.id.startsWith(value));
    if (call) drawCall(call);
    else document.getElementById("left-out").textContent = `The call ${value} is not on this page. Another is drawn.`;
    target = document.getElementById("call");
  } else if (kind === "search" && data.calls) {
    document.getElementById("search").value = value;
    target = document.getElementById("call-list");
  } else if (["worker", "finding", "table"].includes(kind)) {
    target = [...document.querySelectorAll(`[data-${kind}]`)].find((one) => one.dataset[kind] === value);
    target?.classList.add("target");
    target?.closest("details")?.setAttribute("open", "");
  }
  if (target && data.calls) listCalls();
  target?.scrollIntoView({ block: kind === "worker" ? "center" : "start" });
}

if (data.calls) setUpCalls();
followAddress();
addEventListener("hashchange", followAddress);
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((one) => { one.open = true; }));
