// Builds the charts, and wires up the pointer and the way from the whole job down to one GPU.
"use strict";

const byId = (id) => document.getElementById(id);

function membersOf(job) {
  const counts = new Map();
  const gpus = job.gpus.map(([node, card], index) => {
    const placeOnNode = counts.get(node) ?? 0;
    counts.set(node, placeOnNode + 1);
    return { index, node, card, placeOnNode, name: `${node} GPU ${card}` };
  });
  return { gpus, nodes: job.nodes.map((node, index) => ({ index, node, placeOnNode: 0, name: node })) };
}

// Gives the function that opens a node and a GPU. "" stands for all of them.
function addChoosers(charts, { gpus, nodes }) {
  const names = [...new Set([...nodes, ...gpus].map(({ node }) => node))];
  const offer = (id, choices, value) => {
    byId(id).replaceChildren(new Option("all", ""), ...choices.map((choice) => new Option(choice, choice)));
    Object.assign(byId(id), { value, disabled: choices.length < 2 });
  };
  function open(wanted, card = "") {
    const node = names.length === 1 ? names[0] : wanted;
    byId("node").value = node;
    offer(
      "gpu",
      gpus.filter((gpu) => gpu.node === node).map((gpu) => gpu.card),
      card,
    );
    const whole = !card && (!node || names.length === 1);
    byId("whole-job").disabled = whole;
    const isChosen = (member) => member.node === node && (!card || (member.card ?? card) === card);
    for (const chart of charts) chart.draw(whole ? null : chart.members.filter(isChosen));
  }
  offer("node", names, "");
  byId("gpu").parentElement.hidden = !gpus.length;
  byId("node").onchange = () => open(byId("node").value);
  byId("gpu").onchange = () => open(byId("node").value, byId("gpu").value);
  byId("whole-job").onclick = () => open("");
  return open;
}

// A brief phase has no room for its name on the plots.
function addPhaseKey(job) {
  const colours = new Map(job.phaseRows.flat().map(([, , name, colour]) => [name, colour]));
  if (!colours.size || colours.size > job.colours.length) return; // colours repeat, so only pointing can tell
  byId("phase-key").append(
    "Phases:",
    ...[...colours].map(([name, colour]) => entry(swatch(`${colour}4d`), name)),
  );
}

function hideTooltip() {
  byId("tooltip").hidden = true;
  byId("charts").style.removeProperty("--cursor");
}

function showTooltip(chart, time, { clientX, clientY, currentTarget }) {
  const seconds = time.secondsAt(clientX);
  const member = currentTarget === chart.heat ? chart.memberAt(clientY) : null;
  if (seconds === null || member === undefined) return hideTooltip();
  const bucket = chart.bucketAt(seconds);
  const heading = [duration(chart.panel.times[bucket]), ...time.phasesAt(seconds)].join(" · ");
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(
    element("div", "quiet", [heading]),
    ...chart.valuesAt(bucket, member).map((line) => element("div", "", line)),
  );
  tooltip.hidden = false;
  const beside = (at, size, room) => `${Math.max(0, at + 14 + size < room ? at + 14 : at - 14 - size)}px`;
  tooltip.style.left = beside(clientX, tooltip.offsetWidth, document.documentElement.clientWidth);
  tooltip.style.top = beside(clientY, tooltip.offsetHeight, innerHeight);
  byId("charts").style.setProperty("--cursor", `${time.left + time.pixel(seconds)}px`);
}

function openRow(chart, clientY, open) {
  const member = chart.memberAt(clientY);
  if (!member) return;
  const top = chart.holder.getBoundingClientRect().top;
  open(member.node, member.card);
  scrollBy(0, chart.holder.getBoundingClientRect().top - Math.max(top, 100)); // the heat maps above it have gone
}

// Bokeh's own box zoom ignores a drag that starts with a pause, which it takes for a long press.
function followPointer(chart, time, open) {
  for (const plot of chart.holder.querySelectorAll(".plot")) {
    const selection = plot.appendChild(element("div", "selection"));
    let pressedAt = null;
    const release = () => {
      pressedAt = null;
      selection.style.width = 0;
      hideTooltip();
    };
    plot.onpointerdown = (event) => {
      if (event.button !== 0) return;
      pressedAt = event.clientX;
      plot.setPointerCapture(event.pointerId);
    };
    plot.onpointermove = (event) => {
      showTooltip(chart, time, event);
      if (pressedAt === null) return;
      selection.style.left = `${Math.min(pressedAt, event.clientX) - plot.getBoundingClientRect().left}px`;
      selection.style.width = `${Math.abs(event.clientX - pressedAt)}px`;
    };
    plot.onpointerup = ({ clientX, clientY }) => {
      if (pressedAt === null) return;
      if (Math.abs(clientX - pressedAt) > 4) time.zoomBetween(pressedAt, clientX);
      else if (plot === chart.heat) openRow(chart, clientY, open);
      release();
    };
    plot.onpointercancel = release;
    plot.onpointerleave = hideTooltip;
  }
}

async function explore() {
  Bokeh.set_log_level("warn");
  const holder = byId("charts");
  const job = await unsqueeze(holder.dataset.description).json();
  const detail = Object.fromEntries(Object.keys(EXACT).map((key) => [key, Number(holder.dataset[key])]));
  const members = membersOf(job);
  const many = Math.max(job.gpus.length, job.nodes.length) > job.colours.length;
  const time = new TimeAxis(job, holder, many ? 104 : 80);
  byId("waiting").textContent = "Drawing the plots…";
  const charts = await Promise.all(
    job.panels.map(async (panel, i) => {
      const own = panel.ofGpus ? members.gpus : members.nodes;
      const read = await unpack(holder.children[i].dataset.series, own.length, panel, detail);
      return new Chart(
        holder.children[i],
        job,
        panel,
        time,
        own,
        read,
        await unpack(panel.spread, 2, panel, EXACT),
      );
    }),
  );
  const open = addChoosers(charts, members);
  open("");
  time.redraw();
  addPhaseKey(job);
  const moves = {
    earlier: [1, -0.5],
    later: [1, 0.5],
    "zoom-in": [0.5],
    "zoom-out": [2],
    "all-time": [Infinity],
  };
  for (const [id, move] of Object.entries(moves)) byId(id).onclick = () => time.move(...move);
  addEventListener("scroll", hideTooltip);
  for (const chart of charts) followPointer(chart, time, open);
  const figures = new Map(charts.flatMap((chart) => chart.figuresAndPlaces));
  const all = new Bokeh.Document(); // only within one can figures share a range
  for (const figure of figures.keys()) all.add_root(figure);
  await Bokeh.embed.add_document_standalone(all, holder, [...figures.values()]);
  byId("waiting").remove();
  return charts;
}

const drawn = explore();
