// The diagram of one call: who received it, who discarded it, and who answered.

const DRAWN_WORKERS = 8;
const MAX_SQUARES = 5000;
// Each fate with its tone and its words, in the order in which they are drawn.
const FATES = {
  silent: ["error", "did not answer"],
  unreached: ["error", "did not get it"],
  late: ["warning", "answered late"],
  twice: ["warning", "answered twice"],
  answered: ["ok", "answered"],
  awaited: ["info", "has not answered yet"],
  unseen: ["info", "got it; no reply was visible"],
  handled: ["info", "got it; no reply was wanted"],
  unjudged: ["soft", "got it; it may have been for others"],
  discarded: ["waste", "discarded it"],
};
const WITHOUT_A_REPLY = { "not sent": "silent", awaited: "awaited", "not seen": "unseen", "none wanted": "handled" };
const senderOf = (call) => (call.isOwn ? "probe" : [call.sender, call.likely && `likely ${call.likely}`].filter(Boolean).join(", "));

// 0 means that the reply was seen no later than its command, which gives no time.
const timeOf = ({ fate, ms }) => (!ms ? "" : `${fate === "answered" ? " in" : ", after"} ${span(ms)}`);
const sentenceOf = (part) => `${part.name} ${FATES[part.fate][1]}${timeOf(part)}`;

// Every worker that had a part in it: the odd ones first, and the slowest of those alike.
function partsIn(call) {
  const names = (id) => data.calls.sets[id] ?? [];
  const { reply_ms: times = [], late = [], twice = [], unnamed = [], unreached = [] } = call.details;
  const addressed = new Set(names(call.addressed));
  const parts = new Map();
  for (const name of names(call.reached)) {
    const fate = addressed.has(name) ? WITHOUT_A_REPLY[call.silence] : call.addressed === null ? "unjudged" : "discarded";
    parts.set(name, { name, fate });
  }
  for (const name of unnamed) parts.set(name, { name: `a worker at ${name}`, fate: call.to === "all" ? (call.silence === "none wanted" ? "handled" : "unseen") : "unjudged" });
  for (const name of unreached) parts.set(name, { name, fate: "unreached" });
  names(call.answered).forEach((name, n) => parts.set(name, { name, ms: times[n], fate: late.includes(n) ? "late" : twice.includes(n) ? "twice" : "answered" }));
  const order = Object.keys(FATES);
  return [...parts.values()].sort((a, b) => order.indexOf(a.fate) - order.indexOf(b.fate) || (b.ms ?? 0) - (a.ms ?? 0));
}

// In a large fleet, each fate has its first few workers, and one row for all the others.
function rowsOf(parts) {
  const byFate = new Map();
  for (const part of parts) (byFate.get(part.fate) ?? byFate.set(part.fate, []).get(part.fate)).push(part);
  const each = parts.length <= DRAWN_WORKERS ? Infinity : Math.max(Math.floor((DRAWN_WORKERS - 2) / byFate.size) - 1, 1);
  return [...byFate.values()].flatMap((alike) => (alike.length <= each + 1 ? alike.map((one) => [one]) : [...alike.slice(0, each).map((one) => [one]), alike.slice(each)]));
}

function rowOf(parts, slowest) {
  const [{ name, fate, ms }] = parts;
  const [tone, words] = FATES[fate];
  const isOne = parts.length === 1;
  const time = isOne || ms === undefined ? timeOf(parts[0]) : `, the slowest in ${span(ms)}`;
  const meter = element("i", { className: "meter" });
  meter.style.width = `${ms === undefined ? 0 : Math.max((ms / slowest) * 100, 2)}%`;
  return element(
    "li", { className: `${tone} ${fate}${isOne ? "" : " many"}` },
    element("span", { className: "name" }, isOne ? name : `${count(parts.length)} more workers`),
    element("span", { className: "fate" }, (isOne ? words : words.replace("has ", "have ")) + time), element("span", { className: "amount" }, meter),
  );
}

// A square for each worker, which shows the proportions that the rows cannot.
function squaresOf(parts) {
  const shown = parts.slice(0, MAX_SQUARES);
  const squares = shown.map((part) => element("i", { className: FATES[part.fate][0], title: sentenceOf(part) }));
  const which = shown.length < parts.length ? `of the first ${count(shown.length)} workers` : "worker";
  return element(
    "div", { id: "squares", className: parts.length > 200 ? "small" : "" },
    element("div", {}, ...squares), element("p", { className: "note" }, `One square for each ${which}.`),
  );
}

// The lines from the exchange to each row. The rows are equally high, so nothing is measured.
function fan(rows, shape) {
  const svg = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    return made;
  };
  const picture = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", class: `fan ${shape}` });
  rows.forEach((parts, n) => {
    const { fate, ms } = parts[0];
    const y = ((n + 0.5) / rows.length) * 100;
    const bend = Math.max(y - 40 / rows.length, 0);
    const d = shape === "wide" ? `M0 50 C55 50 45 ${y} 100 ${y}` : `M25 0 V${bend} Q25 ${y} 100 ${y}`;
    if (fate === "unreached") return;
    picture.prepend(svg("path", { d, class: `${FATES[fate][0]} ${parts.length > 1 ? "many" : ""}` }));
    for (const way of ms === undefined ? ["out"] : ["out", "back"]) picture.append(svg("path", { d: "M0 0h0", class: `message ${way}`, style: `offset-path: path("${d}")` }));
  });
  return picture;
}

// "1 answered, 2 discarded", from the counts alone.
function outcome(call) {
  const waiting = call.deliveries === null || call.discarded === null ? 0 : Math.max(call.deliveries - call.discarded - call.answers, 0);
  const [tone, words] = { "not sent": ["error", "did not answer"], awaited: ["info", "awaited"], "not seen": ["info", "not seen to answer"], "none wanted": ["info", "handled"] }[call.silence];
  return [[call.answers - call.late, "ok", "answered"], [call.late, "warning", "answered late"], [waiting, tone, words], [call.discarded, "waste", "discarded"]].filter(([number]) => number);
}

function headlineOf(call) {
  const whom = data.isNarrowed ? "matching worker" : "worker";
  const reach = call.deliveries === null ? "Who received it is not known" : `${counted(call.deliveries, whom)} received it${call.coverage === "inferred" ? " (inferred)" : ""}`;
  const { unreached = [] } = call.details;
  const fates = outcome(call).map(([number, , words]) => `${count(number)} ${words}`).join(", ");
  const missed = unreached.length ? ` It names ${unreached.length === 1 ? unreached[0] : "workers"}, which did not get it.` : "";
  return `${reach}${fates ? `: ${fates}` : ""}.${missed}`;
}

function factsOf(call, parts, isGrouped) {
  const { task_ids: ids = [], task_ids_cut: cut = 0, arguments: given, timeout_s: timeout } = call.details;
  const list = (title, lines, isOpen) => element("details", { open: isOpen }, element("summary", {}, title), element("pre", { className: "scroll" }, lines.join("\n")));
  const hasTicket = call.silence !== "none wanted";
  return [
    ids.length && list(`${counted(ids.length, "task id")}${cut ? `, and ${count(cut)} that were not kept` : ""}`, ids, true),
    given && list("Arguments", Object.entries(given).map(([name, value]) => `${name}: ${JSON.stringify(value)}`), true),
    isGrouped && list(`All ${counted(parts.length, "worker")}`, parts.map(sentenceOf), false),
    element("p", { className: "note" }, `${hasTicket ? "Ticket" : "It has no ticket, since it wants no reply. Its id is"} ${call.id}.`,
      hasTicket && timeout && ` The caller waits ${span(timeout * 1000)} for each reply.`,
      call.coverage === "inferred" && " The broker does not show deliveries, so each worker that was there is drawn with a dashed line.",
      data.isNarrowed && " Workers that the filter leaves out are not drawn."),
  ];
}

// An address that does not fit is broken at its @ or before its port.
const breakable = (text) => text.split(/(?<=@)|(?=:\d+$)/).flatMap((piece) => [piece, element("wbr")]);

let drawnCall = null;

function drawCall(call, missing) {
  const place = byId("call");
  const mark = JSON.stringify([call, missing]);
  if (mark === drawnCall) return;
  drawnCall = mark;
  if (!call) return place.replaceChildren(element("p", { className: missing ? "caveat error" : "note" }, missing || "No call matches."));
  const parts = partsIn(call);
  const rows = rowsOf(parts);
  const isGrouped = rows.length < parts.length;
  const slowest = Math.max(...rows.map(([{ ms = 0 }]) => ms)) || 1;
  const { namespace, is_direct: isDirect, replies = 0 } = call.details;
  const to = call.to.length > 200 ? `${call.to.slice(0, 200)}…` : call.to;
  const node = (className, title, text) => element("div", { className: `node ${className}` }, element("strong", {}, title), element("span", {}, ...breakable(text)));
  const figure = element(
    "figure", { className: call.coverage },
    node("caller", "Caller", senderOf(call) || "not known"),
    element("div", { className: "wire" }, element("span", { className: "there" }, "1 publish"), replies && element("span", { className: "home" }, counted(replies, "reply", "replies"))),
    isDirect ? node("exchange", "Its mailbox", "no fan-out") : node("exchange", `${namespace}.pidbox`, "copies it to every worker"),
    fan(rows, "wide"), fan(rows, "narrow"),
    element("ol", { id: "fates" }, ...rows.map((row) => rowOf(row, slowest))),
  );
  place.replaceChildren(
    element("h3", { id: "chosen" }, element("a", { href: `#call=${encodeURIComponent(call.id)}` }, `${call.method} to ${to}`), element("span", { className: "note" }, ` ${utc(call.t)} UTC`)),
    element("p", { id: "outcome" }, headlineOf(call)), figure,
    ...[isGrouped && squaresOf(parts), ...factsOf(call, parts, isGrouped)].filter(Boolean),
  );
}
