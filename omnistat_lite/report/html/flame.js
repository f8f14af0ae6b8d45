// The flame graph: a button for each box that flame.py laid out. One box is chosen, and fills the width.
// It is named in full beneath the graph, with those that it calls, so none is too narrow to reach.
"use strict";

// Boxes come shallow ones first, and from left to right.
function flameTree(laidOut) {
  const root = { from: 0, width: 1, depth: -1, name: "All processes", callees: [] };
  const rows = [[root]];
  for (const [from, width, depth, name] of laidOut) {
    const caller = rows[depth].findLast((box) => box.from <= from + 1e-5);
    const box = { from, width, depth, name, caller, callees: [] };
    caller.callees.push(box);
    (rows[depth + 1] ??= []).push(box);
  }
  return { root, boxes: rows.slice(1).flat(), depth: rows.length - 1 };
}

const flameWords = ({ name, width }) => `${name}: ${show(100 * width, "percent")}`;

function neighbour(box, key) {
  const row = box.caller.callees;
  const place = row.indexOf(box);
  return { ArrowLeft: row[place - 1], ArrowRight: row[place + 1], ArrowDown: box.callees[0], ArrowUp: box.caller }[key];
}

async function drawFlame() {
  const holder = byId("flame");
  if (!holder) return;
  const { root, boxes, depth } = flameTree(await unsqueeze(holder.dataset.boxes).json());
  holder.style.height = `${20 * depth}px`;

  function buttonOf(box, start, end) {
    const [left, right] = [Math.max(box.from, start), Math.min(box.from + box.width, end)];
    if (right - left <= 1e-4) return (box.button = null);
    const percent = (share) => `${(100 * share) / (end - start)}%`;
    const hue = 18 + ([...box.name].reduce((sum, letter) => sum + letter.codePointAt(0), 0) % 32);
    const place = { left: percent(left - start), width: percent(right - left), top: `${20 * box.depth}px` };
    const label = (right - left) / (end - start) > 0.03 ? [box.name] : [];
    return (box.button = Object.assign(element("button", "", label, { ...place, background: `hsl(${hue}, 85%, 74%)` }), {
      title: flameWords(box),
      ariaLabel: flameWords(box),
      tabIndex: -1,
      onclick: () => choose(box).button.focus({ preventScroll: true }),
      onfocus: () => describe(box),
      onkeydown: (event) => step(box, event),
    }));
  }

  function step(box, event) {
    if (!event.key.startsWith("Arrow") || event.altKey || event.metaKey) return;
    event.preventDefault();
    const next = neighbour(box, event.key);
    if (!next || next === root) return;
    if (!next.button) choose(next);
    next.button.focus();
  }

  // Tab stops at one box only, since there may be thousands.
  function describe(box) {
    for (const each of holder.querySelectorAll("[tabindex='0']")) each.tabIndex = -1;
    (box.button ?? box.callees[0].button).tabIndex = 0;
    const link = (to, words) =>
      Object.assign(element("button", "", [words]), { onclick: () => (choose(to), byId("flame-box").focus()) });
    byId("flame-box").textContent = flameWords(box);
    byId("flame-calls").replaceChildren(
      ...(box.caller ? [link(box.caller, `↑ ${flameWords(box.caller)}`)] : []),
      ...[...box.callees].sort((a, b) => b.width - a.width).map((each) => link(each, `↓ ${flameWords(each)}`)),
    );
  }

  function choose(chosen) {
    holder.replaceChildren(...boxes.map((box) => buttonOf(box, chosen.from, chosen.from + chosen.width)).filter(Boolean));
    byId("whole-flame").disabled = chosen.width === 1;
    holder.classList.toggle("in-use", chosen !== root);
    describe(chosen);
    return chosen;
  }
  byId("whole-flame").onclick = () => choose(root).callees[0].button.focus();
  choose(root);
}

const flameDrawn = drawFlame();
