"use strict";
// What the charts and the list of calls share. The page's scripts run as one.
const data = JSON.parse(document.getElementById("data").textContent);

const count = (value) => (value === null ? "?" : value.toLocaleString("en"));
const span = (s) => (s === null ? "-" : s < 1 ? `${(s * 1000).toFixed(1)} ms` : `${s.toFixed(1)} s`);
const utc = (t) => new Date(t * 1000).toISOString().replace("T", " ").slice(0, 23);

// Text from the wire only ever becomes a text node.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
