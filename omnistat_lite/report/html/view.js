// What the plots show: a node, a GPU and a span of time. It lives in the address, so it survives Back and
// reload, and can be shared.
"use strict";

const byId = (id) => document.getElementById(id);

// Users' text reaches the page only here, as text nodes.
function element(tag, className, children = [], style = {}) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  Object.assign(made.style, style);
  return made;
}

class View {
  constructor(seconds, shortest) {
    Object.assign(this, { seconds, shortest, onchange: () => {} });
    this.read();
    addEventListener("popstate", () => this.restore());
  }

  read() {
    const given = new URLSearchParams(location.hash.slice(1));
    const time = (key, fallback) => (given.has(key) ? Number(given.get(key) || NaN) : fallback);
    [this.node, this.gpu, this.plot] = ["node", "gpu", "plot"].map((key) => given.get(key) ?? "");
    const [from, to] = [time("from", 0), time("to", this.seconds)];
    // A damaged address stands for the whole job.
    const isSound = 0 <= from && from <= to && from < this.seconds && Number.isFinite(to);
    this.setSpan(isSound ? from : 0, isSound ? Math.min(to, this.seconds) : this.seconds);
  }

  setSpan(from, to) {
    const length = Math.min(this.seconds, Math.max(this.shortest, to - from));
    this.from = Math.max(0, Math.min(this.seconds - length, (from + to - length) / 2));
    this.to = this.from + length;
  }

  restore() {
    this.read();
    this.onchange();
    const { scroll } = history.state ?? {};
    if (scroll !== undefined) scrollTo(0, scroll);
    else if (location.hash) (this.figure(this.plot) ?? byId("over-time")).scrollIntoView();
  }

  // The browser would do nothing for a link to the present address, and would leave the focus behind.
  follow(address) {
    this.remember();
    history.pushState(null, "", address);
    this.restore();
    byId("over-time").focus({ preventScroll: true });
  }

  figure(key) {
    return [...byId("charts").children].find((figure) => figure.id === key);
  }

  // The plot that the reader is looking at stays where it is, though those above it grow or shrink.
  change({ node = this.node, gpu = this.gpu, from = this.from, to = this.to }, figure = null) {
    const below = byId("controls").getBoundingClientRect().bottom;
    figure ??= [...byId("charts").children].find((each) => each.getBoundingClientRect().bottom > below + 60);
    const top = figure?.getBoundingClientRect().top;
    this.remember();
    Object.assign(this, { node, gpu, plot: figure?.id ?? "" });
    this.setSpan(from, to);
    this.onchange();
    if (figure) scrollBy(0, figure.getBoundingClientRect().top - Math.max(top, below));
    const span = this.to - this.from < this.seconds ? { from: this.from.toFixed(3), to: this.to.toFixed(3) } : {};
    const parts = Object.entries({ node, gpu, ...span, plot: this.plot }).filter(([, value]) => value);
    history.pushState({ scroll: scrollY }, "", `#${new URLSearchParams(parts)}`);
  }

  remember() {
    history.replaceState({ scroll: scrollY }, "");
  }

  // `shift` is in widths of the present span.
  move(factor, shift = 0) {
    const [length, middle] = [this.to - this.from, (this.from + this.to) / 2];
    const half = Math.min(this.seconds, length * factor) / 2;
    this.change({ from: middle + shift * length - half, to: middle + shift * length + half });
  }

  percent(seconds) {
    return (100 * (seconds - this.from)) / (this.to - this.from);
  }
}
