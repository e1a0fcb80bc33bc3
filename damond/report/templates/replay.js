"use strict";
const meanings = JSON.parse(document.getElementById("meanings").textContent);
const signed = (number) => (number > 0 ? "+" : "") + number.toFixed(2);
const least = (items, cost) => items.reduce((a, b) => (cost(b) < cost(a) ? b : a));

function fillEffects(body, decision) {
  const named = decision.effects.reduce((sum, [, , effect]) => sum + effect, 0);
  const rest = decision.margin - decision.bias - named;
  const widest = Math.max(0.01, Math.abs(rest), ...decision.effects.map((e) => Math.abs(e[2])));
  const add = (name, meaning, value, effect, drawn) => {
    const row = body.insertRow();
    for (const text of [name, meaning, value, signed(effect)]) row.insertCell().textContent = text;
    const bar = row.insertCell().appendChild(document.createElement("div"));
    const width = drawn ? (50 * Math.abs(effect)) / widest : 0;
    bar.className = "bar";
    bar.style.width = `${width}%`;
    bar.style.marginLeft = `${effect < 0 ? 50 - width : 50}%`;
    bar.style.background = effect < 0 ? "#0072b2" : "#d97a00";
  };
  body.replaceChildren();
  add("average cell", "", "", decision.bias, false);
  for (const [name, value, effect] of decision.effects) {
    add(name, meanings[name].replaceAll("`", ""), value, effect, true);
  }
  add("all other features", "", "", rest, true);
  add("this cell", "", "", decision.margin, false);
  body.lastChild.className = "best";
}

function setUp(section) {
  const find = (selector) => section.querySelector(selector);
  const { times, addresses, decisions } = JSON.parse(find("script").textContent);
  const [map, columns, bands] = [find(".map"), times.length - 1, addresses.length];
  const pointAt = (event) => {
    const box = map.getBoundingClientRect();
    const within = (share) => Math.min(Math.max(share, 0), 0.9999);
    const x = within((event.clientX - box.left) / box.width) * columns;
    const y = within((box.bottom - event.clientY) / box.height) * bands;
    return { x, y, xScale: box.width / columns, yScale: box.height / bands };
  };
  for (const box of section.querySelectorAll("[type=checkbox]")) {
    box.onchange = () => (find(`[data-layer=${box.value}]`).hidden = !box.checked);
  }
  const centre = () => {
    const marker = find(".marker");
    const view = find(".sheet").parentElement;
    const left = marker.offsetLeft - view.scrollLeft;
    if (left < 0 || left > view.clientWidth) view.scrollLeft += left - view.clientWidth / 2;
  };
  find("[type=range]").oninput = (event) => {
    find(".sheet").style.width = `${100 * event.target.value}%`;
    centre();
  };
  map.onmousemove = (event) => {
    const { x, y } = pointAt(event);
    find(".pointer").textContent = `At ${times[Math.floor(x)]} s, ${addresses[Math.floor(y)]}.`;
  };
  if (!decisions.length) return;

  const filter = find("select");
  const offered = () => decisions.filter((d) => !filter.value || d.action === filter.value);
  let current;
  const show = (decision) => {
    const [low, high] = decision.bands;
    current = decision;
    find(".marker").hidden = false;
    Object.assign(find(".marker").style, {
      left: `${(100 * decision.column) / columns}%`,
      width: `${100 / columns}%`,
      bottom: `${(100 * low) / bands}%`,
      height: `${(100 * (high - low)) / bands}%`,
    });
    centre();
    const place = `${offered().indexOf(decision) + 1} of ${offered().length}`;
    find(".place").textContent = `${place}: ${decision.action} at ${decision.place}`;
    find(".reason").textContent = decision.reason;
    fillEffects(find(".effects tbody"), decision);
  };
  map.onclick = (event) => {
    const { x, y, xScale, yScale } = pointAt(event);
    const away = ({ column, bands: [low, high] }) =>
      Math.hypot((column + 0.5 - x) * xScale, Math.max(low - y, y - high, 0) * yScale);
    show(least(offered(), away));
  };
  filter.onchange = () => show(least(offered(), (d) => Math.abs(d.column - current.column)));
  for (const button of section.querySelectorAll("button")) {
    button.onclick = () => {
      const all = offered();
      show(all.at((all.indexOf(current) + Number(button.value)) % all.length));
    };
  }
  const prefetches = decisions.filter((d) => d.action === "prefetch");
  show(least(prefetches.length ? prefetches : decisions, (d) => -d.bytes));
}

document.querySelectorAll(".target").forEach(setUp);
