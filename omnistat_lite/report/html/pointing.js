// Reads a plot's values by mouse, finger or keyboard, and zooms to what is dragged across.
"use strict";

function hideTooltip() {
  byId("tooltip").hidden = true;
  byId("charts").style.removeProperty("--cursor");
}

// It stands beside `x`, and at `y` as far as the bar of controls and the window's lower edge allow.
function placeTooltip(lines, x, y) {
  const [tooltip, page] = [byId("tooltip"), document.documentElement];
  tooltip.replaceChildren(...lines);
  tooltip.hidden = false;
  const roomy = x + 14 + tooltip.offsetWidth < page.clientWidth;
  const top = Math.max(Math.min(y, page.clientHeight - tooltip.offsetHeight), byId("controls").getBoundingClientRect().bottom);
  tooltip.style.left = `${Math.max(0, roomy ? x + 14 : x - 14 - tooltip.offsetWidth)}px`;
  tooltip.style.top = `${scrollY + top}px`;
}

// `row` is that of a heat map.
function showTooltip(chart, frame, bucket, row) {
  const [seconds, box] = [chart.panel.times[bucket], frame.getBoundingClientRect()];
  const percent = Math.min(100, Math.max(0, chart.view.percent(seconds)));
  const lines = [
    element("div", "quiet", [[duration(seconds), ...phasesAt(chart.job, seconds)].join(" · ")]),
    ...chart.valuesAt(bucket, chart.rows?.[row]).map((line) => element("div", "", line)),
  ];
  const down = row === undefined ? 0 : (row * box.height) / chart.rows.length;
  placeTooltip(lines, box.left + (percent * box.width) / 100, box.top + down);
  byId("charts").style.setProperty("--cursor", `${percent}%`);
}

function followPointer(chart, frame, isHeat) {
  const { view } = chart;
  const selection = frame.querySelector(".selection");
  const share = (at, from, size) => Math.min(0.9999, Math.max(0, (at - from) / size));
  const across = ({ clientX }) => share(clientX, frame.getBoundingClientRect().left, frame.clientWidth);
  const secondsAt = (part) => view.from + part * (view.to - view.from);
  const rowAt = ({ clientY }) =>
    isHeat ? Math.floor(chart.rows.length * share(clientY, frame.getBoundingClientRect().top, frame.clientHeight)) : undefined;
  const tell = (event) => showTooltip(chart, frame, chart.bucketAt(secondsAt(across(event))), rowAt(event));
  let [pressed, pressedRow] = [null, undefined];
  const release = () => ([pressed, selection.style.width] = [null, 0]);
  frame.onpointerdown = (event) => {
    if (event.button !== 0) return;
    [pressed, pressedRow] = [across(event), rowAt(event)];
    frame.setPointerCapture(event.pointerId);
    tell(event);
  };
  frame.onpointermove = (event) => {
    tell(event);
    if (pressed === null) return;
    selection.style.left = `${100 * Math.min(pressed, across(event))}%`;
    selection.style.width = `${100 * Math.abs(across(event) - pressed)}%`;
  };
  frame.onpointerup = (event) => {
    if (pressed === null) return;
    const [from, to] = [pressed, across(event)].sort((a, b) => a - b);
    release();
    if ((to - from) * frame.clientWidth <= (event.pointerType === "touch" ? 12 : 4)) return;
    pressedRow = undefined;
    view.change({ from: secondsAt(from), to: secondsAt(to) }, chart.holder);
  };
  // Not sooner, or the click that follows a tap would meet whatever has moved under the finger.
  frame.onclick = () => pressedRow === undefined || chart.open(chart.rows[pressedRow]);
  frame.onpointercancel = () => (release(), hideTooltip());
  frame.onpointerleave = ({ pointerType }) => pointerType === "touch" || hideTooltip();
}

function followKeys(chart, frame, isHeat) {
  let [bucket, row] = [0, isHeat ? 0 : undefined];
  const within = (value, least, most) => Math.max(least, Math.min(most, value));
  frame.onkeydown = (event) => {
    const stride = event.shiftKey ? 10 : 1;
    const sideways = { ArrowLeft: -stride, ArrowRight: stride, Home: -Infinity, End: Infinity }[event.key];
    const down = isHeat ? { ArrowUp: -stride, ArrowDown: stride }[event.key] : undefined;
    if (event.key === "Escape") return hideTooltip();
    if (event.key === "Enter" && isHeat) return (chart.open(chart.rows[row]), chart.lines.frame.focus());
    if (event.altKey || event.metaKey || !(sideways || down)) return;
    event.preventDefault();
    bucket = within(bucket + (sideways ?? 0), chart.bucketAt(chart.view.from), chart.bucketAt(chart.view.to));
    if (down) row = within(row + down, 0, chart.rows.length - 1);
    showTooltip(chart, frame, bucket, row);
  };
  frame.onblur = hideTooltip;
}
