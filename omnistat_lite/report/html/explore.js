// Builds the charts, and the way from the whole job down to one GPU.
"use strict";

function membersOf(job) {
  const counts = new Map();
  const gpu = job.gpus.map(([node, card], index) => {
    const placeOnNode = counts.get(node) ?? 0;
    counts.set(node, placeOnNode + 1);
    return { index, node, card, placeOnNode, name: `${node} GPU ${card}` };
  });
  return { gpu, node: job.nodes.map((node, index) => ({ index, node, placeOnNode: 0, name: node })) };
}

function offer(id, choices, value) {
  byId(id).replaceChildren(new Option("all", ""), ...choices.map((choice) => new Option(choice, choice)));
  Object.assign(byId(id), { value, disabled: choices.length < 2 });
}

// An address may name a node or GPU that the job does not have.
function drawView(charts, view, members, nodes) {
  const node = nodes.length === 1 ? nodes[0] : nodes.includes(view.node) ? view.node : "";
  const cards = members.gpu.filter((gpu) => gpu.node === node).map((gpu) => gpu.card);
  const card = cards.includes(view.gpu) ? view.gpu : "";
  const whole = !card && (!node || nodes.length === 1);
  byId("node").value = node;
  offer("gpu", cards, card);
  byId("whole-job").disabled = whole;
  const isChosen = (member) => member.node === node && (!card || (member.card ?? card) === card);
  for (const chart of charts) chart.draw(whole || chart.panel.of === "merit" ? null : chart.members.filter(isChosen));
  drawTime(charts[0].job, view, charts[0].lines.frame.clientWidth);
  hideTooltip();
}

// A brief phase has no room for its name on the plots.
function addPhaseKey(job) {
  const colours = new Map(job.phaseRows.flat().map(([, , name, colour]) => [name, colour]));
  if (!colours.size || colours.size > job.colours.length) return; // colours repeat, so only pointing can tell
  byId("phase-key").append("Phases:", ...[...colours].map(([name, colour]) => entry(swatch(`${colour}4d`), name)));
}

function addControls(view) {
  byId("node").onchange = () => view.change({ node: byId("node").value, gpu: "" });
  byId("gpu").onchange = () => view.change({ node: byId("node").value, gpu: byId("gpu").value });
  byId("whole-job").onclick = () => view.change({ node: "", gpu: "" });
  const moves = { earlier: [1, -0.5], later: [1, 0.5], "zoom-in": [0.5], "zoom-out": [2], "all-time": [Infinity] };
  for (const [id, move] of Object.entries(moves)) byId(id).onclick = () => view.move(...move);
  for (const link of document.querySelectorAll("a[href^='#']")) {
    link.onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      view.follow(link.hash);
    };
  }
  addEventListener("beforeunload", () => view.remember());
}

async function explore() {
  const holder = byId("charts");
  if (!holder) return [];
  history.scrollRestoration = "manual"; // the browser would try before the plots have their height
  const job = await unsqueeze(holder.dataset.description).json();
  const detail = Object.fromEntries(Object.keys(EXACT).map((key) => [key, Number(holder.dataset[key])]));
  const members = membersOf(job);
  const nodes = [...new Set([...members.node, ...members.gpu].map(({ node }) => node))];
  const view = new View(job.seconds, (2 * job.seconds) / Math.max(...job.panels.map(({ times }) => times.length), 100));
  const charts = await Promise.all(
    job.panels.map(async (panel, i) => {
      const own = members[panel.of] ?? [{ index: 0, name: panel.title }];
      const unpacked = await unpack(holder.children[i].dataset.series, own.length, panel, detail);
      const read = panel.values ? (_, plane) => panel.values[plane] : unpacked;
      return new Chart(holder.children[i], job, panel, view, own, read, await unpack(panel.spread, 2, panel, EXACT));
    }),
  );
  for (const chart of charts) {
    for (const part of [chart.lines, chart.heat].filter(Boolean)) {
      followPointer(chart, part.frame, part === chart.heat);
      followKeys(chart, part.frame, part === chart.heat);
    }
  }
  offer("node", nodes, "");
  byId("gpu").parentElement.hidden = !members.gpu.length;
  addControls(view);
  addPhaseKey(job);
  byId("waiting").remove();
  view.onchange = () => drawView(charts, view, members, nodes);
  view.restore();
  addEventListener("resize", () => drawTime(job, view, charts[0].lines.frame.clientWidth));
  return charts;
}

const drawn = explore();
