// Figures as units.py writes them, and round-numbered axes.
"use strict";

// Python rounds a number's exact value, and a tie to the even digit.
function rounded(value, options) {
  return new Intl.NumberFormat("en-US", { roundingMode: "halfEven", ...options }).format(value.toFixed(100));
}

function number(value) {
  const size = Math.abs(value);
  if (size > 0 && size < 0.005) return "<0.01";
  return rounded(value, { maximumFractionDigits: size >= 100 ? 0 : size >= 10 ? 1 : 2 });
}

function whole(value) {
  return rounded(value, { maximumFractionDigits: 0, useGrouping: false });
}

function scaled(value, base, names) {
  let power = 0;
  for (; Math.abs(value) >= 999.5 && power < names.length - 1; power++) value /= base;
  return `${number(value)} ${names[power]}`;
}

function inFull(exact) {
  const value = Number(exact.toPrecision(12));
  const size = Math.abs(value);
  if (size >= 1e9) return value.toExponential().replace("+", "");
  if (size > 0 && size < 1e-4) return value.toExponential().replace(/e-(\d)$/, "e-0$1");
  return value.toLocaleString("en-US", { maximumSignificantDigits: 12 });
}

function merit(value) {
  const size = Math.abs(value);
  if (size >= 1e6 && size < 1e9) return inFull(Number(whole(value)));
  const options = { maximumSignificantDigits: 6, useGrouping: false };
  return inFull(Number(size >= 1e-20 && size < 1e21 ? rounded(value, options) : value.toPrecision(6)));
}

// A moment on the time axis. Its seconds are kept however long the job,
// or the ticks of a zoomed axis would all read the same.
function duration(seconds) {
  if (seconds < 59.95) return `${number(seconds)} s`;
  let rest = Number(whole(seconds));
  const parts = [];
  for (const [name, length] of [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
    ["s", 1],
  ]) {
    if (rest >= length) parts.push(`${Math.floor(rest / length)} ${name}`);
    rest %= length;
  }
  return parts.join(" ");
}

const WRITERS = {
  bytes: (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]),
  "bytes/s": (value) => `${WRITERS.bytes(value)}/s`,
  celsius: (value) => `${whole(value)} °C`,
  "": inFull,
  merit,
  mhz: (value) => scaled(value, 1000, ["MHz", "GHz"]),
  percent: (value) => (value > 0 && value < 0.995 ? "<1%" : `${whole(value)}%`),
  rate: (value) => (value < 100 ? String(Number(value.toPrecision(3))) : number(value)),
  watts: (value) => scaled(value, 1000, ["W", "kW", "MW"]),
};

function show(value, unit) {
  return Number.isNaN(value) ? "no data" : (WRITERS[unit] ?? number)(value);
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= least * (1 - 1e-9));
}

function multiples(step, first, last) {
  return Array.from({ length: last - first + 1 }, (_, i) => step * (first + i) + 0);
}

function timeTicks(start, end, most) {
  const least = (end - start) / most;
  const clock = [10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
  const step =
    least <= 5 ? roundStep(least) : (clock.find((s) => s >= least) ?? 86400 * roundStep(least / 86400));
  return multiples(step, Math.ceil(start / step), Math.floor(end / step + 1e-9));
}

function valueTicks(lowest, highest, unit) {
  const low = unit === "celsius" || unit === "" ? Math.min(lowest, highest) : 0;
  const range = { celsius: 8, cores: 0.04, percent: 100, rate: highest ? 0 : 1, "": highest > low ? 0 : 1 }[unit] ?? 4;
  const high = Math.max(highest, low + range);
  const least = (high - low) / 5.001;
  const step = unit.startsWith("bytes") ? 2 ** Math.ceil(Math.log2(least)) : roundStep(least);
  return multiples(step, Math.floor(low / step), Math.ceil(high / step - 1e-3));
}
