// What the page's scripts share.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const TIME_UNITS = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]];
const SIZE_UNITS = [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"], [1, "B"]];
const unitFor = (value, units) => units.find(([size]) => value >= size) ?? units.at(-1);

function scaled(value, units) {
  const [size, unit] = unitFor(value, units);
  return `${Number((value / size).toPrecision(3))} ${unit}`;
}

function element(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

function makeTabs(nav, titles, show) {
  const buttons = titles.map((title, at) => element("button", title, { onclick: () => choose(at) }));
  function choose(chosen) {
    buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === chosen));
    show(chosen);
  }
  nav.append(...buttons);
  choose(0);
}
