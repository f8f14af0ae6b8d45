// The ticks and the phases of the time axis that all plots share.
"use strict";

const MOST_ROUNDS = 200; // in a row, of which each gets a button however narrow

function drawTime(job, view, width) {
  const pixels = (seconds) => (view.percent(seconds) * width) / 100;
  const longest = (ticks) => Math.max(0, ...ticks.map((tick) => duration(tick).length));
  const fits = (ticks) => ticks.length < 2 || pixels(ticks[1]) - pixels(ticks[0]) > 7 * longest(ticks) + 8;
  const ticks = [10, 6, 4, 3, 2, 1].map((most) => timeTicks(view.from, view.to, most)).find(fits) ?? [];
  for (const axis of document.querySelectorAll(".ticks")) {
    axis.replaceChildren(...ticks.map((t) => element("span", "", [duration(t)], { left: `${view.percent(t)}%` })));
  }
  const focused = document.activeElement.dataset.round;
  document.querySelectorAll(".phases").forEach((strip, place) => {
    strip.replaceChildren(...job.phaseRows.map((row) => phaseStrip(row, view, pixels, place === 0)));
  });
  const rounds = [...document.querySelectorAll(".phases [tabindex='0']")];
  rounds.find((box) => box.dataset.round === focused)?.focus({ preventScroll: true });
  byId("span").textContent = `${duration(view.from)} to ${duration(view.to)}`;
}

// The keyboard stops only at the first plot's phases, since every plot has the same.
function phaseStrip(row, view, pixels, focusable) {
  const [boxes, named] = [[], new Set()];
  let covered = 0;
  for (const [from, to, name, colour] of row) {
    const [left, right] = [Math.max(from, view.from), Math.min(to, view.to)].map(pixels);
    // Thousands of rounds may share a few pixels.
    if (to <= view.from || from >= view.to || (right < covered && named.has(name) && row.length > MOST_ROUNDS)) continue;
    covered = Math.max(right, left + 3);
    named.add(name);
    const place = { left: `${left}px`, width: `${Math.max(0, right - left - 1)}px`, background: `${colour}4d` };
    const words = `${name}: ${duration(from)} to ${duration(to)}`;
    const box = Object.assign(element("button", "", right - left > 26 ? [name] : [], place), {
      title: name,
      ariaLabel: words,
      tabIndex: focusable ? 0 : -1,
      onclick: () => view.change({ from, to }, box.closest("figure")),
      onfocus: () => placeTooltip([words], box.getBoundingClientRect().left, box.getBoundingClientRect().bottom),
      onblur: hideTooltip,
    });
    if (focusable) box.dataset.round = `${from} ${name}`;
    boxes.push(box);
  }
  return element("div", "", boxes);
}

function phasesAt(job, seconds) {
  return job.phaseRows.flatMap((row) => row.find(([from, to]) => from <= seconds && seconds < to)?.[2] ?? []);
}
