// Goes from view to view, and keeps a served page up to date.
// A link such as "#call=ID" changes those parameters of the view, and keeps the others.

const [REFRESH_MS, PAST_REFRESH_MS, STALE_MS, HOLD_MS] = [2000, 10000, 10000, 8000];
const TARGETS = ["finding", "worker", "table"];
const FAILURES_UNTIL_STALE = 2;
let [loads, failures, loadedAt, movedAt, isLoading] = [0, 0, Date.now(), 0, false];
let title = document.title;
// Each part as the server last sent it.
const sent = new Map([...document.querySelectorAll("[data-part]")].map((part) => [part.dataset.part, part.innerHTML]));

function say(id, text) {
  // A screen reader reads an alert out each time that it is set.
  if (byId(id).textContent !== text) byId(id).textContent = text;
  byId(id).hidden = !text;
}

// What the pointer has just been at stands still, so that it can be read and clicked.
const isHeld = (place) => place.matches(":hover") && Date.now() - movedAt < HOLD_MS;

function narrowAFile() {
  const asked = address();
  const isNarrowed = Boolean(asked.since || asked.until);
  const { since, until } = shownWindow();
  for (const one of document.querySelectorAll("[data-from]")) {
    one.hidden = isNarrowed && (one.dataset.from > until || (one.dataset.to ?? one.dataset.from) < since);
  }
  return isNarrowed ? `The timeline, messages, findings and history are narrowed to ${utc(since).slice(0, 19)} to ${utc(until).slice(0, 19)} UTC. The rest of this file is of its whole time.` : "";
}

function draw(isRefresh) {
  if (!(isRefresh && isHeld(byId("timeline")))) drawTimeline();
  const missing = drawMessages(isRefresh && [byId("call-list"), byId("call")].some(isHeld));
  const narrowed = data.isServed ? "" : narrowAFile();
  if (!isRefresh) say("notice", missing || narrowed);
  if (!data.isServed) return;
  const asked = address();
  const fixed = windowParameters(data.timeline.since, data.timeline.until);
  byId("share").href = addressOf({ ...asked, ...fixed, call: asked.call || data.calls.chosen?.id });
  byId("download").href = `download${addressOf(asked.since || asked.until || data.isLive ? fixed : {})}`;
  if (!isRefresh) for (const name of ["since", "until"]) byId("window").elements[name].value = asked[name] ?? "";
}

function showTarget(changes) {
  document.querySelector(".target")?.classList.remove("target");
  const kind = TARGETS.find((name) => changes[name]);
  if (kind) {
    const target = [...document.querySelectorAll(`[data-${kind}]`)].find((one) => one.dataset[kind] === changes[kind]);
    if (!target) return say("notice", `The ${kind} ${changes[kind]} is not in this view.`);
    Object.assign(target, { open: true, hidden: false }).classList.add("target");
    target.scrollIntoView({ block: "center" });
  } else if (changes.call) {
    const fits = byId("call").offsetHeight < innerHeight * 0.8;
    byId("call").scrollIntoView({ block: fits ? "nearest" : "start" });
  } else if (FILTERS.some((name) => changes[name])) byId("messages").scrollIntoView();
}

// What the reader has opened, scrolled or selected stays so.
function replacePart(part, fresh, isRefresh) {
  const name = part.dataset.part;
  const isSelected = !getSelection().isCollapsed && getSelection().containsNode(part, true);
  if (sent.get(name) === fresh.innerHTML || (isRefresh && (part.matches(":active") || (isSelected && Date.now() - movedAt < HOLD_MS)))) return;
  sent.set(name, fresh.innerHTML);
  const keyed = () => [...part.querySelectorAll("[data-key]")];
  const before = new Map(keyed().map((one) => [one.dataset.key, { open: one.open, scrollTop: one.scrollTop }]));
  const target = part.querySelector(".target")?.dataset;
  part.replaceChildren(...fresh.childNodes);
  for (const one of keyed()) Object.assign(one, before.get(one.dataset.key));
  const isTarget = (one) => TARGETS.some((kind) => target?.[kind] && one.dataset[kind] === target[kind]);
  [...part.querySelectorAll("[data-finding], [data-worker]")].find(isTarget)?.classList.add("target");
}

// Returns whether the view was shown. A later load makes an earlier one needless.
async function load(url, isRefresh) {
  const number = ++loads;
  isLoading = true;
  try {
    // The page's own address may hold a password, which fetch refuses.
    const answer = await fetch(location.origin + location.pathname + url, { signal: AbortSignal.timeout(30000) });
    const text = await answer.text();
    if (number !== loads) return false;
    if (!answer.ok) throw new Error(text.slice(0, 500));
    const fresh = new DOMParser().parseFromString(text, "text/html");
    data = JSON.parse(fresh.getElementById("data").textContent);
    document.title = title = fresh.title;
    for (const part of document.querySelectorAll("[data-part]")) replacePart(part, fresh.querySelector(`[data-part="${part.dataset.part}"]`), isRefresh);
    [loadedAt, failures] = [Date.now(), 0];
    return true;
  } catch (error) {
    if (isRefresh && number === loads) failures++;
    if (!isRefresh && number === loads) say("notice", `That view could not be loaded: ${error.message}`);
    return false;
  } finally {
    if (number === loads) isLoading = false;
  }
}

// Unless `isQuiet`, as while typing, it is a step for the Back button and scrolls to its target.
async function go(changes, { isQuiet = false, isInAddress = false } = {}) {
  const forgotten = isInAddress ? {} : Object.fromEntries([...TARGETS, ...("call" in changes && !isQuiet ? [] : ["before"])].map((name) => [name, ""]));
  if (!isInAddress && ("since" in changes || "until" in changes)) forgotten.call = "";
  const url = addressOf({ ...address(), ...forgotten, ...changes });
  if (data.isServed && !(await load(url, false))) return;
  const isSame = url === (data.isServed ? location.search : location.hash);
  history[isQuiet || isInAddress || isSame ? "replaceState" : "pushState"](null, "", url || location.pathname);
  draw(false);
  if (!isQuiet) showTarget(changes);
}

let triedAt = Date.now();

async function refresh() {
  const waitedMs = Date.now() - loadedAt;
  const periodMs = data.follows ? REFRESH_MS : PAST_REFRESH_MS;
  const isLost = failures >= FAILURES_UNTIL_STALE || waitedMs > periodMs + STALE_MS;
  // A hidden tab is not updated, so its title must not go on saying OK.
  document.title = isLost ? `Stale: ${title}` : title;
  say("stale", isLost ? `This page is stale. It was last updated at ${utc(loadedAt / 1000).slice(11, 19)} UTC${failures || isLoading ? ", and probe has not answered since" : ""}.` : "");
  document.body.classList.toggle("stale", isLost || (data.follows && data.isStale));
  if (document.hidden || isLoading || Date.now() - triedAt < periodMs) return;
  triedAt = Date.now();
  if (await load(location.search, true)) draw(true);
}

function setUp() {
  setUpFilters();
  addEventListener("click", (event) => {
    const link = event.target.closest("a")?.getAttribute("href");
    const move = event.target.closest("[data-move]")?.dataset.move.split(" ");
    const { since, until } = shownWindow();
    if (move) go(windowParameters(since + move[0] * (until - since), until + move[1] * (until - since)));
    if (!link?.startsWith("#") || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    go(address("", link));
  });
  byId("window")?.addEventListener("submit", (event) => {
    event.preventDefault();
    go(Object.fromEntries(new FormData(event.target)));
  });
  addEventListener("popstate", () => go(address(), { isInAddress: true }));
  addEventListener("pointermove", () => { movedAt = Date.now(); });

  // A phone resizes the window's height as it scrolls.
  let drawnWidth = innerWidth;
  addEventListener("resize", () => drawnWidth !== innerWidth && ((drawnWidth = innerWidth), drawTimeline()));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawTimeline);
  addEventListener("beforeprint", () => {
    document.querySelectorAll(".finding, .figures").forEach((one) => { one.open = true; });
    isPrinting = true;
    drawTimeline();
  });
  addEventListener("afterprint", () => { isPrinting = false; drawTimeline(); });

  draw(false);
  if (data.isServed && location.hash) go(address(), { isInAddress: true });
  else showTarget(address());
  if (data.isLive) setInterval(refresh, 250);
}

setUp();
