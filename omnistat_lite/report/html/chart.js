// One quantity over time: lines for a few series, and bands and a heat map for many. The lines are SVG whose
// x is in seconds, so that to zoom is to set its viewBox.
"use strict";

const [INK, ACCENT, NO_DATA] = ["ink", "accent", "no-data"].map((name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim(),
);
const TALL = 1000; // the SVG's own height

const swatch = (background) => element("i", "swatch", [], { background });
const entry = (...parts) => element("span", "", parts);
const cut = (name, most) => (name.length > most ? `${name.slice(0, 4)}…${name.slice(5 - most)}` : name);

function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

function newPlot(kind, picture, height) {
  const frame = element("div", "frame", [picture, element("div", "cursor"), element("div", "selection")], { height });
  const plot = element("div", `plot ${kind}`, [element("div", "names"), frame, element("div", "ticks")]);
  Object.assign(frame, { tabIndex: 0, role: "img" });
  return { plot, frame, names: plot.firstChild };
}

class Chart {
  // `members` are all the job's nodes or GPUs; `read` and `readSpread` come from unpack().
  constructor(holder, job, panel, view, members, read, readSpread) {
    Object.assign(this, { holder, job, panel, view, members, read });
    [this.extremes, this.middle] = [0, 1].map((index) => this.planes(readSpread, index));
    this.remark = element("small", "");
    this.key = element("div", "key");
    this.svg = shape("svg", { preserveAspectRatio: "none" });
    this.lines = newPlot("lines", this.svg, "140px");
    const caption = element("figcaption", "", [element("b", "", [panel.title]), this.remark]);
    holder.id = panel.key;
    holder.append(caption, this.key, element("div", "phases"), this.lines.plot);
    if (members.length > job.colours.length) this.addHeatMap();
  }

  planes(read, index) {
    return { mean: read(index, "mean"), low: read(index, "low"), high: read(index, "high") };
  }

  scaleFor(series) {
    const known = series.flatMap(({ low, high }) => [...low, ...high]).filter(Number.isFinite);
    const highest = known.reduce((a, b) => Math.max(a, b), known[0] ?? 0);
    const lowest = known.reduce((a, b) => Math.min(a, b), highest);
    const limit = this.panel.limit && this.panel.limit <= 3 * highest ? this.panel.limit : null;
    return { lowest, highest, limit, ticks: valueTicks(lowest, Math.max(highest, limit ?? highest), this.panel.unit) };
  }

  addHeatMap() {
    const { members, panel, job } = this;
    const neighbours = Math.ceil(members.length / job.mostHeatRows);
    this.rows = leastTypical(this.read, members.length, neighbours, this.middle.mean, panel.top).map((i) => members[i]);
    const tall = matchMedia("(pointer: coarse), (max-width: 720px)").matches ? 24 : 14; // a finger needs more
    const pitch = Math.min(tall, Math.floor((tall * 256) / 14 / this.rows.length));
    const { ticks } = this.scaleFor([this.extremes]);
    const [low, high] = [ticks[0], ticks.at(-1)];
    this.canvas = Object.assign(element("canvas", ""), { width: panel.times.length, height: this.rows.length });
    const pen = this.canvas.getContext("2d");
    this.rows.forEach(({ index }, row) =>
      this.read(index, "mean").forEach((value, bucket) => {
        pen.fillStyle = job.shades[Math.round(255 * Math.min(1, Math.max(0, (value - low) / (high - low))))] ?? NO_DATA;
        pen.fillRect(bucket, row, 1, 1);
      }),
    );
    this.heat = newPlot("heat", this.canvas, `${pitch * this.rows.length}px`);
    this.heat.frame.ariaLabel = `Heat map of ${panel.title}, with a row for each of ${this.rows.length} ${panel.noun}`;
    const labels = this.rows.map((member, row) => {
      const label = element("button", "", [cut(member.name, 16)], { top: `${(row + 0.5) * pitch}px` });
      return Object.assign(label, { title: member.name, tabIndex: -1, onclick: () => this.open(member) });
    });
    const stride = Math.ceil(14 / pitch);
    this.heat.names.style.setProperty("--pitch", `${stride * pitch}px`);
    this.heat.names.append(...labels.filter((_, row) => row % stride === 0));
    const scale = element("i", "swatch scale", [], { background: `linear-gradient(90deg, ${job.shades})` });
    const merged = neighbours > 1 ? `each row is the least typical of ${neighbours} neighbours; ` : "";
    this.heatKey = element("div", "key", [
      entry(show(low, panel.unit), scale, show(high, panel.unit)),
      entry(swatch(NO_DATA), "no data"),
      entry(`${merged}click or tap a row or its name to open it`),
    ]);
    this.holder.append(this.heat.plot, this.heatKey);
  }

  open({ node, card = "" }) {
    this.view.change({ node, gpu: card }, this.holder);
  }

  // `chosen` is null for the whole job.
  draw(chosen) {
    const { job, panel, view } = this;
    const many = (this.many = !chosen && Boolean(this.heat));
    this.shown = (many ? [] : (chosen ?? this.members))
      .map((member) => {
        const place = this.heat ? member.placeOnNode : member.index;
        const look = { colour: job.colours[place % job.colours.length], dotted: place >= job.colours.length };
        return { name: member.name, ...look, alpha: 0.18, ...this.planes(this.read, member.index) };
      })
      .filter(({ mean }) => mean.some(Number.isFinite));
    const spread = [
      { ...this.extremes, colour: ACCENT, alpha: 0.2 },
      { ...this.middle, colour: ACCENT, alpha: 0.45 },
    ];
    const scale = this.scaleFor(many ? spread : this.shown);
    this.drawLines(many ? spread : this.shown, many ? [{ ...this.middle, colour: INK }] : this.shown, scale);
    this.svg.setAttribute("viewBox", `${view.from} 0 ${view.to - view.from} ${TALL}`);
    if (this.heat) {
      this.heat.plot.hidden = this.heatKey.hidden = !many;
      const left = view.percent(0);
      Object.assign(this.canvas.style, { left: `${left}%`, width: `${view.percent(job.seconds) - left}%` });
    }

    const limit = panel.limit && `limit ${show(panel.limit, panel.unit)} (${scale.limit ? "dashed" : "off the scale"})`;
    this.remark.textContent = [panel.scope, limit, panel.remark].filter(Boolean).join(" · ");
    const key = many
      ? [
          [INK, `median of ${number(panel.measured)} ${panel.noun}`],
          [`${ACCENT}8c`, "middle half"],
          [`${ACCENT}33`, "lowest to highest"],
        ]
      : this.shown.map(({ colour, name, dotted }) => [colour, name + (dotted ? " (dotted)" : "")]);
    this.key.replaceChildren(...(key.length ? key.map(([c, words]) => entry(swatch(c), words)) : ["not measured here"]));
    const range = [scale.lowest, scale.highest].map((value) => show(value, panel.unit || "merit")).join(" to ");
    this.lines.frame.ariaLabel = `${panel.title} over time, ${key.length ? `from ${range}` : "not measured here"}`;
  }

  drawLines(bands, lines, { ticks, limit }) {
    const { job, panel } = this;
    const up = (value) => TALL * (0.99 - (0.98 * (value - ticks[0])) / (ticks.at(-1) - ticks[0]));
    const level = (value, look) => shape("path", { d: `M0 ${up(value)}H${job.seconds}`, ...look });
    const points = ({ xs, buckets }, values) => xs.map((x, i) => `${x} ${up(values[buckets[i]]).toFixed(1)}`);
    const path = (mean, outline) => this.stretches(mean).map((run) => `M${outline(run).join("L")}`).join("");
    const shades = job.colours.map((fill) => [fill, (job.phaseRows[0] ?? []).filter((phase) => phase[3] === fill)]);
    const dots = (line) => path(line.mean, (run) => [points(run, line.mean).join("h0M") + "h0"]);
    this.svg.replaceChildren(
      ...shades.map(([fill, rounds]) =>
        shape("path", { d: rounds.map(([a, b]) => `M${a} 0H${b}V${TALL}H${a}`).join(""), fill, opacity: 0.07 }),
      ),
      ...ticks.map((tick) => level(tick, { class: "grid" })),
      ...bands.map(({ mean, low, high, colour, alpha }) => {
        const d = path(mean, (run) => [...points(run, high), ...points(run, low).reverse()]);
        return shape("path", { d, fill: colour, opacity: alpha });
      }),
      ...lines.map(({ mean, colour, dotted }) =>
        shape("path", { d: path(mean, (run) => points(run, mean)), class: dotted ? "line dotted" : "line", stroke: colour }),
      ),
      ...(panel.sparse ? lines.map((line) => shape("path", { d: dots(line), class: "dots", stroke: line.colour })) : []),
      ...(limit ? [level(limit, { class: "limit" })] : []),
    );
    const label = (tick) => element("span", "", [show(tick, panel.unit)], { top: `${(140 * up(tick)) / TALL}px` });
    this.lines.names.replaceChildren(...ticks.map(label));
  }

  // The runs between gaps. Each reaches to the edges of its buckets, so that a lone one has a width.
  stretches(values) {
    const { times, of } = this.panel;
    const edge = (i) => (i === 0 ? 0 : i === times.length ? this.job.seconds : (times[i - 1] + times[i]) / 2);
    return runs(values).map((run) => {
      const xs = run.map((i) => times[i]);
      if (of === "merit") return { xs, buckets: run };
      return { xs: [edge(run[0]), ...xs, edge(run.at(-1) + 1)], buckets: [run[0], ...run, run.at(-1)] };
    });
  }

  bucketAt(seconds) {
    const distances = this.panel.times.map((time) => Math.abs(time - seconds));
    return distances.indexOf(Math.min(...distances));
  }

  // The tooltip's lines: for what the plot shows, or for one row of the heat map.
  valuesAt(bucket, member) {
    const figure = (values) => show(values[bucket], this.panel.unit || "merit");
    const span = ({ low, high }) => (figure(low) === figure(high) ? figure(low) : `${figure(low)} to ${figure(high)}`);
    const line = (name, value) => [`${name}: `, element("b", "", [value])];
    const single = (series) => [
      ...line(series.name, figure(series.mean)),
      Number.isNaN(series.mean[bucket]) || span(series) === figure(series.mean)
        ? ""
        : element("span", "quiet", [` (${span(series)})`]),
    ];
    if (member) return [single({ name: member.name, ...this.planes(this.read, member.index) })];
    if (!this.many) return this.shown.map((series) => [swatch(series.colour), ...single(series)]);
    if (Number.isNaN(this.middle.mean[bucket])) return [["no data"]];
    return [line("median", figure(this.middle.mean)), line("middle half", span(this.middle)), line("all", span(this.extremes))];
  }
}
