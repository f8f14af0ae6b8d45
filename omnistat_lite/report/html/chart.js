// One quantity over time: lines for a few series, bands and a heat map for many.
"use strict";

const [INK, MUTED, RULE, ACCENT, NO_DATA] = ["ink", "muted", "rule", "accent", "no-data"].map((name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim(),
);
const [ABOVE, BELOW] = [8, 28]; // pixels around a plot's frame

const field = (name) => ({ field: name });
const swatch = (background) => element("i", "swatch", [], { background });
const entry = (...parts) => element("span", "", parts);
const cut = (name, most) => (name.length > most ? `${name.slice(0, 4)}…${name.slice(5 - most)}` : name);

function fill(source, rows) {
  source.data = Object.fromEntries(Object.keys(source.data).map((key) => [key, rows.map((row) => row[key])]));
}

function emptySource(...columns) {
  return new Bokeh.ColumnDataSource({ data: Object.fromEntries(columns.map((name) => [name, []])) });
}

function newFigure(time, height, yRange, unit) {
  const figure = Bokeh.Plotting.figure({
    height: ABOVE + height + BELOW,
    sizing_mode: "stretch_width",
    x_range: time.range,
    y_range: yRange,
    tools: [],
    toolbar_location: null,
    outline_line_color: null,
    min_border_left: time.left,
    min_border_right: time.right,
    min_border_top: ABOVE,
    min_border_bottom: BELOW,
  });
  const ticker = new Bokeh.FixedTicker({ ticks: [] });
  const labels = (unit) => ({
    formatter: new Bokeh.CustomJSTickFormatter({ args: { unit }, code: "return show(tick, unit)" }),
    major_label_text_color: MUTED,
    major_label_text_font: "system-ui, sans-serif",
    major_tick_in: 0,
  });
  const [x, y] = [figure.below[0], figure.left[0]];
  x.setv({
    ...labels("seconds"),
    ticker: time.ticker,
    axis_line_color: MUTED,
    major_tick_line_color: MUTED,
    major_tick_out: 4,
  });
  y.setv({ ...labels(unit), ticker, axis_line_color: null, major_tick_line_color: null, major_tick_out: 0 });
  for (const grid of figure.center) {
    grid.setv({
      ticker: grid.dimension ? ticker : time.ticker,
      grid_line_color: RULE,
      grid_line_alpha: grid.dimension ? 1 : 0.5,
    });
  }
  return figure;
}

class Chart {
  // `members` are all the job's nodes or GPUs; `read` and `readSpread` come from unpack().
  constructor(holder, job, panel, time, members, read, readSpread) {
    Object.assign(this, { holder, job, panel, time, members, read });
    [this.extremes, this.middle] = [0, 1].map((index) => this.planes(readSpread, index));
    this.remark = element("small", "");
    this.key = element("div", "key");
    this.plot = element("div", "plot lines", [element("div", "cursor")]);
    const caption = element("figcaption", "", [element("b", "", [panel.title]), this.remark]);
    holder.id = panel.key;
    holder.append(caption, this.key, element("div", "phases"), this.plot);
    this.addLines();
    if (members.length > job.colours.length) this.addHeatMap();
  }

  planes(read, index) {
    return { mean: read(index, "mean"), low: read(index, "low"), high: read(index, "high") };
  }

  ticksFor(series) {
    const known = series.flatMap(({ low, high }) => [...low, ...high]).filter(Number.isFinite);
    const highest = known.reduce((a, b) => Math.max(a, b), 0);
    const limit = this.panel.limit && this.panel.limit <= 3 * highest ? this.panel.limit : null;
    const lowest = known.reduce((a, b) => Math.min(a, b), highest);
    return { limit, ticks: valueTicks(lowest, Math.max(highest, limit), this.panel.unit) };
  }

  addLines() {
    const figure = (this.figure = newFigure(
      this.time,
      140,
      new Bokeh.Range1d({ start: 0, end: 1 }),
      this.panel.unit,
    ));
    const shades = emptySource("start", "end", "colour");
    fill(
      shades,
      (this.job.phaseRows[0] ?? []).map(([start, end, , colour]) => ({ start, end, colour })),
    );
    this.bands = emptySource("xs", "ys", "colour", "alpha");
    this.lines = emptySource("xs", "ys", "colour", "dash");
    const paint = { fill_color: field("colour"), line_color: null };
    const points = { xs: field("xs"), ys: field("ys") };
    figure.vstrip({ x0: field("start"), x1: field("end"), ...paint, fill_alpha: 0.07, source: shades });
    figure.patches({ ...points, ...paint, fill_alpha: field("alpha"), source: this.bands });
    figure.multi_line({
      ...points,
      line_color: field("colour"),
      line_dash: field("dash"),
      line_width: 1.5,
      source: this.lines,
    });
  }

  addHeatMap() {
    const { members, panel, job } = this;
    const neighbours = Math.ceil(members.length / job.mostHeatRows);
    this.rows = leastTypical(this.read, members.length, neighbours, this.middle.mean, panel.top);
    const count = this.rows.length;
    this.heatHeight = count * Math.min(14, Math.floor(256 / count));
    const { ticks } = this.ticksFor([this.extremes]);
    const [low, high] = [ticks[0], ticks.at(-1)];
    this.heatFigure = newFigure(this.time, this.heatHeight, new Bokeh.Range1d({ start: 0, end: count }), "");
    const cells = this.rows
      .map((index) => this.read(index, "mean"))
      .reverse()
      .flat();
    const image = Bokeh.require("core/util/ndarray").ndarray(cells, {
      dtype: "float32",
      shape: [count, panel.times.length],
    });
    const colours = new Bokeh.LinearColorMapper({ palette: job.shades, low, high, nan_color: NO_DATA });
    const source = new Bokeh.ColumnDataSource({ data: { image: [image] } });
    this.heatFigure.image({
      image: field("image"),
      x: 0,
      y: 0,
      dw: job.seconds,
      dh: count,
      color_mapper: colours,
      source,
    });

    const pitch = this.heatHeight / count;
    const names = this.rows.map((index, row) =>
      element("span", "row-name", [cut(members[index].name, 16)], {
        top: `${ABOVE + (row + 0.5) * pitch}px`,
      }),
    );
    const named = names.filter((_, row) => row % Math.ceil(14 / pitch) === 0);
    this.heat = element("div", "plot heat", [element("div", "cursor"), ...named]);
    const scale = element("i", "swatch scale", [], { background: `linear-gradient(90deg, ${job.shades})` });
    this.heatKey = element("div", "key", [
      entry(show(low, panel.unit), scale, show(high, panel.unit)),
      entry(swatch(NO_DATA), "no data"),
      entry(
        `${neighbours > 1 ? `each row is the least typical of ${neighbours} neighbours; ` : ""}click a row to open it`,
      ),
    ]);
    this.holder.append(this.heat, this.heatKey);
  }

  get figuresAndPlaces() {
    return [[this.figure, this.plot], ...(this.heat ? [[this.heatFigure, this.heat]] : [])];
  }

  // `chosen` is null for the whole job.
  draw(chosen) {
    const { colours } = this.job;
    const { panel } = this;
    const many = !chosen && Boolean(this.heat);
    if (this.heat) this.heat.hidden = this.heatKey.hidden = !many;
    this.shown = (many ? [] : (chosen ?? this.members))
      .map((member) => {
        const place = this.heat ? member.placeOnNode : member.index;
        const look = { colour: colours[place % colours.length], dash: place < colours.length ? [] : [2, 2] };
        return { name: member.name, ...look, alpha: 0.18, ...this.planes(this.read, member.index) };
      })
      .filter(({ mean }) => mean.some(Number.isFinite));
    const bands = many
      ? [
          { ...this.extremes, colour: ACCENT, alpha: 0.2 },
          { ...this.middle, colour: ACCENT, alpha: 0.45 },
        ]
      : this.shown;
    const lines = many ? [{ ...this.middle, colour: INK, dash: [] }] : this.shown;
    const { ticks, limit } = this.ticksFor(bands);
    const margin = (ticks.at(-1) - ticks[0]) / 100; // or a line along the edge would lose half its width
    this.figure.y_range.setv({ start: ticks[0] - margin, end: ticks.at(-1) + margin });
    this.figure.left[0].ticker.ticks = ticks;

    fill(
      this.bands,
      bands.flatMap((band) =>
        this.stretches(band.mean).map(({ xs, buckets }) => ({
          ...band,
          xs: [...xs, ...xs.slice().reverse()],
          ys: [...buckets.map((i) => band.high[i]), ...buckets.map((i) => band.low[i]).reverse()],
        })),
      ),
    );
    fill(this.lines, [
      ...lines.flatMap((line) =>
        this.stretches(line.mean).map(({ xs, buckets }) => ({
          ...line,
          xs,
          ys: buckets.map((i) => line.mean[i]),
        })),
      ),
      ...(limit ? [{ xs: [0, this.job.seconds], ys: [limit, limit], colour: INK, dash: [6, 4] }] : []),
    ]);

    const limitWords = panel.limit
      ? ` · limit ${show(panel.limit, panel.unit)} (${limit ? "dashed" : "off the scale"})`
      : "";
    this.remark.textContent = panel.scope + limitWords;
    const key = many
      ? [
          [INK, `median of ${number(panel.measured)} ${panel.noun}`],
          [`${ACCENT}8c`, "middle half"],
          [`${ACCENT}33`, "lowest to highest"],
        ]
      : this.shown.map(({ colour, name, dash }) => [colour, name + (dash.length ? " (dotted)" : "")]);
    this.key.replaceChildren(
      ...(key.length ? key.map(([colour, words]) => entry(swatch(colour), words)) : ["not measured here"]),
    );
  }

  // Each reaches to the edges of its buckets, so that a lone one has a width.
  stretches(values) {
    const { times } = this.panel;
    const edge = (i) => (i === 0 ? 0 : i === times.length ? this.job.seconds : (times[i - 1] + times[i]) / 2);
    return runs(values).map((run) => ({
      xs: [edge(run[0]), ...run.map((i) => times[i]), edge(run.at(-1) + 1)],
      buckets: [run[0], ...run, run.at(-1)],
    }));
  }

  bucketAt(seconds) {
    const distances = this.panel.times.map((time) => Math.abs(time - seconds));
    return distances.indexOf(Math.min(...distances));
  }

  memberAt(clientY) {
    const share = (clientY - this.heat.getBoundingClientRect().top - ABOVE) / this.heatHeight;
    return this.members[this.rows[Math.floor(share * this.rows.length)]];
  }

  // The tooltip's lines: for what the plot shows, or for one row of the heat map.
  valuesAt(bucket, member) {
    const figure = (values) => show(values[bucket], this.panel.unit);
    const span = ({ low, high }) =>
      figure(low) === figure(high) ? figure(low) : `${figure(low)} to ${figure(high)}`;
    const line = (name, value) => [`${name}: `, element("b", "", [value])];
    const single = (series) => [
      ...line(series.name, figure(series.mean)),
      Number.isNaN(series.mean[bucket]) || span(series) === figure(series.mean)
        ? ""
        : element("span", "quiet", [` (${span(series)})`]),
    ];
    if (member) return [single({ name: member.name, ...this.planes(this.read, member.index) })];
    if (!this.heat || this.heat.hidden)
      return this.shown.map((series) => [swatch(series.colour), ...single(series)]);
    if (Number.isNaN(this.middle.mean[bucket])) return [["no data"]];
    return [
      line("median", figure(this.middle.mean)),
      line("middle half", span(this.middle)),
      line("all", span(this.extremes)),
    ];
  }
}
