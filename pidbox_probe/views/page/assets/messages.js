// The list of messages. A served page gets one page of it, and a file searches what it holds.

const PAGE_CALLS = 50;
const TYPING_MS = 250;
const FILTERS = ["to", "answered", "sent", "search"];
// What was put into the filters, and is not in the address yet.
let typed = {};

// store/calls.py has the same rules.
function matcher(asked) {
  const has = (text, part) => text.toLowerCase().includes(part.toLowerCase());
  const setsWith = (part) => new Set(Object.keys(data.calls.sets).filter((id) => part && data.calls.sets[id].some((name) => has(name, part))));
  const [to, answered] = [setsWith(asked.to), setsWith(asked.answered)];
  const sender = (call) => `${call.sender ?? ""} ${call.likely ?? ""}`;
  const text = (call) => `${call.method} ${call.id} ${call.to} ${sender(call)} ${JSON.stringify([call.details.arguments, call.details.task_ids])}`;
  const { since, until } = shownWindow();
  return (call) => (!asked.to || has(call.to, asked.to) || (call.to !== "all" && to.has(call.addressed)))
    && (!asked.answered || answered.has(call.answered))
    && has(sender(call), asked.sent ?? "")
    && (asked.search ?? "").split(/\s+/).every((word) => !word || has(text(call), word))
    && (!(asked.since || asked.until) || (call.t >= since && call.t <= until));
}

// As a served page gets it. Here `before` counts the calls that come before the page.
function pageOfAFile(asked) {
  const { rows, first } = data.calls;
  const withOwn = asked.own ? asked.own === "yes" : data.calls.withOwn;
  const found = rows.filter((call) => withOwn || !call.isOwn).filter(matcher(asked));
  const skipped = Number(asked.before) || 0;
  const page = found.slice(skipped, skipped + PAGE_CALLS);
  const chosen = asked.call
    ? rows.find((call) => call.id === asked.call) ?? rows.find((call) => call.id.startsWith(asked.call))
    : found.find((call) => call.id === first) ?? page[0];
  const range = found.length > PAGE_CALLS ? `${count(skipped + 1)} to ${count(skipped + page.length)} of ` : "";
  return { rows: page, chosen, withOwn, next: skipped + PAGE_CALLS < found.length && String(skipped + PAGE_CALLS), matches: `${range}${count(found.length)} found.` };
}

function itemOf(call, isChosen) {
  const fates = outcome(call);
  const bar = element("span", { className: `bar ${call.coverage}` }, ...fates.map(([number, tone]) => {
    const part = element("i", { className: tone });
    part.style.flexGrow = number;
    return part;
  }));
  const words = fates.map(([number, , what]) => `${count(number)} ${what}`).join(", ") || (call.deliveries === null ? "receivers not known" : `${count(call.deliveries)} received`);
  const isToday = utc(data.timeline.since).slice(0, 10) === utc(data.timeline.until).slice(0, 10);
  return element("li", { className: isChosen ? "chosen" : "" }, element(
    "a", { href: `#call=${encodeURIComponent(call.id)}`, title: `${call.method} to ${call.to}, from ${senderOf(call) || "an unknown sender"}` },
    element("strong", { className: call.isOdd ? "method odd" : "method" }, call.method),
    // A name is cut at its start, since pods differ at the end.
    element("span", { className: "to" }, element("bdi", {}, call.to)),
    element("time", {}, utc(call.t).slice(isToday ? 11 : 5, 19)),
    element("span", { className: "note" }, bar, words),
  ));
}

let [drawnList, drawnBefore] = [null, undefined];

// A list that has not changed keeps the keyboard's focus, and another page starts at its top.
function drawList(rows, chosenId, before) {
  const list = byId("calls");
  const mark = JSON.stringify([rows.map((call) => [call.id, call.likely, outcome(call)]), chosenId]);
  if (mark === drawnList) return;
  const focused = list.contains(document.activeElement) && document.activeElement.hash;
  list.replaceChildren(...rows.map((call) => itemOf(call, call.id === chosenId)));
  [...list.querySelectorAll("a")].find((link) => link.hash === focused)?.focus({ preventScroll: true });
  if (before !== drawnBefore) list.scrollTop = 0;
  [drawnList, drawnBefore] = [mark, before];
}

// Returns what to tell the reader, if the call that the address names is not there.
// What `isHeld` is left as it is.
function drawMessages(isHeld) {
  const asked = address();
  const page = data.isServed ? data.calls : pageOfAFile(asked);
  const where = data.isServed ? "in the index. It may be older than what is kept" : "in this file";
  const missing = asked.call && !page.chosen ? `The call ${asked.call} is not ${where}.` : "";
  // A call that was chosen by name may still gain replies.
  if (!isHeld || asked.call) drawCall(page.chosen, missing);
  if (isHeld) return missing;
  drawList(page.rows, page.chosen?.id, asked.before);
  byId("matches").textContent = page.matches ?? `${counted(page.rows.length, "call")}${page.next ? " on this page" : asked.before ? " on the last page" : " found"}.`;
  byId("calls-note").textContent = data.calls.note.replaceAll("`", "");
  byId("newest").hidden = !asked.before && !(asked.call && data.follows);
  byId("newest").setAttribute("href", "#before=&call=");
  byId("older").hidden = !page.next;
  byId("older").setAttribute("href", `#before=${page.next}`);
  const fields = byId("filters").elements;
  for (const name of FILTERS) {
    if (!(name in typed) && fields[name].value.trim() !== (asked[name] ?? "")) fields[name].value = asked[name] ?? "";
  }
  if (!typed.own) fields.own.checked = page.withOwn;
  fields.own.parentElement.hidden = !(data.isServed || data.calls.rows.some((call) => call.isOwn));
  return missing;
}

function setUpFilters() {
  const form = byId("filters");
  let timer;
  async function apply() {
    const changes = typed;
    await go({ ...changes, call: "" }, { isQuiet: true });
    if (typed === changes) typed = {};
  }
  form.onsubmit = (event) => event.preventDefault();
  form.oninput = ({ target }) => {
    const isTick = target.type === "checkbox";
    typed = { ...typed, [target.name]: isTick ? (target.checked ? "yes" : "no") : target.value.trim() };
    clearTimeout(timer);
    if (data.isServed && !isTick) timer = setTimeout(apply, TYPING_MS);
    else apply();
  };
}
