"use strict";
// What the page's scripts share. They run as one.

const byId = (id) => document.getElementById(id);
let data = JSON.parse(byId("data").textContent);

const count = (value) => value.toLocaleString("en");
const counted = (value, noun, plural = `${noun}s`) => `${count(value)} ${value === 1 ? noun : plural}`;
const span = (ms) => (ms < 1000 ? `${ms.toFixed(1)} ms` : `${(ms / 1000).toFixed(1)} s`);
const utc = (t) => new Date(t * 1000).toISOString().replace("T", " ").slice(0, 23);

// Text from the wire only ever becomes a text node.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// A view's parameters are in the query of a served page, and after the # of a file.
function address(query = location.search, fragment = location.hash) {
  const after = new URLSearchParams(fragment.slice(1).replaceAll("+", "%2B"));
  return { ...(data.isServed && Object.fromEntries(new URLSearchParams(query))), ...Object.fromEntries(after) };
}

function addressOf(parameters) {
  const pairs = Object.entries(parameters).filter(([, value]) => value);
  const text = pairs.map(([name, value]) => `${name}=${encodeURIComponent(value).replaceAll("%3A", ":")}`).join("&");
  return text && `${data.isServed ? "?" : "#"}${text}`;
}

// The time that is shown, in seconds. A file holds its whole time, and is narrowed here.
function shownWindow() {
  const asked = data.isServed ? {} : address();
  const time = (name) => Date.parse(asked[name]) / 1000 || data.timeline[name];
  return { since: time("since"), until: time("until") };
}

function windowParameters(since, until) {
  const iso = (t) => new Date(t * 1000).toISOString().replace(".000", "");
  const unit = until - since > 30 ? 1 : 0.001;
  return { since: iso(Math.floor(since / unit) * unit), until: iso(Math.ceil(until / unit) * unit) };
}
