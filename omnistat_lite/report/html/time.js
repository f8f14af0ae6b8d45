// The time axis that all plots share, and the phases on it.
"use strict";

// Users' text reaches the page only here, as text nodes, and never goes to Bokeh, which would read $$ as TeX.
function element(tag, className, children = [], style = {}) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  Object.assign(made.style, style);
  return made;
}

class TimeAxis {
  constructor(job, holder, left) {
    Object.assign(this, { job, holder, left, right: 34 });
    this.shortest = Math.min(job.seconds, (4 * job.seconds) / job.panels[0].times.length);
    this.range = new Bokeh.Range1d({ start: 0, end: job.seconds });
    this.ticker = new Bokeh.FixedTicker({ ticks: [] });
    holder.style.setProperty("--left", `${left}px`);
    holder.style.setProperty("--right", `${this.right}px`);
    for (const edge of ["start", "end"]) this.range.properties[edge].change.connect(() => this.redraw());
    addEventListener("resize", () => this.redraw());
  }

  get width() {
    return this.holder.clientWidth - this.left - this.right;
  }

  pixel(seconds) {
    return ((seconds - this.range.start) / (this.range.end - this.range.start)) * this.width;
  }

  shareAt(clientX) {
    return (clientX - this.holder.getBoundingClientRect().left - this.left) / this.width;
  }

  secondsAt(clientX) {
    const share = this.shareAt(clientX);
    return share < 0 || share > 1 ? null : this.range.start + share * (this.range.end - this.range.start);
  }

  zoomBetween(...clientXs) {
    const [one, other] = clientXs.map((x) => Math.max(0, Math.min(1, this.shareAt(x))));
    if (one !== other) this.move(Math.abs(one - other), (one + other - 1) / 2);
  }

  // `shift` is in widths of the present view.
  move(factor, shift = 0) {
    const old = this.range.end - this.range.start;
    const length = Math.min(this.job.seconds, Math.max(this.shortest, old * factor));
    const wanted = this.range.start + (old - length) / 2 + shift * old;
    const start = Math.max(0, Math.min(this.job.seconds - length, wanted));
    this.range.setv({ start, end: start + length });
  }

  phasesAt(seconds) {
    return this.job.phaseRows.flatMap(
      (row) => row.find(([start, end]) => start <= seconds && seconds < end)?.[2] ?? [],
    );
  }

  redraw() {
    const { start, end } = this.range;
    const width = this.width;
    const longest = (ticks) => Math.max(0, ...ticks.map((tick) => duration(tick).length));
    const fits = (ticks) =>
      ticks.length < 2 || this.pixel(ticks[1]) - this.pixel(ticks[0]) > 7 * longest(ticks) + 8;
    this.ticker.ticks = [10, 6, 4, 3, 2, 1].map((most) => timeTicks(start, end, most)).find(fits) ?? [];
    document.getElementById("span").textContent = `${duration(start)} to ${duration(end)}`;
    const rows = this.job.phaseRows.map((row) => this.phaseStrip(row, width));
    for (const strip of this.holder.querySelectorAll(".phases")) {
      strip.replaceChildren(...rows.map((row) => row.cloneNode(true)));
    }
  }

  phaseStrip(row, width) {
    const { start: first, end: last } = this.range;
    const boxes = [];
    let covered = 0;
    for (const [start, end, name, colour] of row) {
      const [left, right] = [Math.max(start, first), Math.min(end, last)].map(
        (t) => ((t - first) / (last - first)) * width,
      );
      if (right <= left || right < covered) continue; // thousands of rounds may share a few pixels
      covered = Math.max(right, left + 3);
      const place = { left: `${left}px`, width: `${right - left - 1}px`, background: `${colour}4d` };
      boxes.push(Object.assign(element("span", "", right - left > 26 ? [name] : [], place), { title: name }));
    }
    return element("div", "", boxes);
  }
}
