// Plotly knows no time zones. So a time axis runs in UTC, which never jumps, and is labelled in the viewer's zone.

import { isRepeated, offsetAt, utc, written } from "./times.js";

const [MINUTE, HOUR, DAY] = [60, 3600, 86_400].map((seconds) => seconds * 1000);
const STEPS = [
  ...[5, 10, 15, 30].map((count) => count * 1000),
  ...[1, 2, 5, 10, 15, 30].map((count) => count * MINUTE),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 4, 7, 14, 30, 60, 120].map((count) => count * DAY),
];
const PIXELS_PER_TICK = 80;

const forPlotly = (at) => (at === null ? null : new Date(at).toISOString().slice(0, -1));

export function fromPlotly(text) {
  const [day, clock = "00:00"] = text.split(/[ T]/);
  return Date.parse(`${day}T${clock.padEnd(5, ":00")}Z`);
}

// The moments at which the viewer's clock shows a whole number of steps.
function roundTimes(start, end, step) {
  const offsets = new Set([0, 0.25, 0.5, 0.75, 1].map((share) => offsetAt(start + share * (end - start))));
  const times = [];
  for (const offset of offsets) {
    for (let at = Math.ceil((start + offset) / step) * step - offset; at <= end; at += step) {
      if (offsetAt(at) === offset) times.push(at);
    }
  }
  return times.sort((a, b) => a - b).filter((at, index) => !index || at - times[index - 1] > 0.6 * step);
}

function tickText(at, previous, step) {
  const date = written(at, "date");
  if (step >= DAY) return date;
  const clock = written(at, step < MINUTE ? "clock" : "minute", isRepeated(at)).replace(/\s/, "<br>");
  return isRepeated(at) || (previous && written(previous, "date") === date) ? clock : `${clock}<br>${date}`;
}

export function localiseAxis({ data, layout: { xaxis, shapes = [] } }, pixels) {
  const [start, end] = xaxis.range;
  const most = Math.min(8, Math.max(3, pixels / PIXELS_PER_TICK));
  const step = STEPS.find((step) => (end - start) / step <= most) ?? STEPS.at(-1);
  const ticks = roundTimes(start, end, step);
  const points = [...new Set(data.flatMap((trace) => trace.x))].filter((at) => at !== null);
  Object.assign(xaxis, {
    range: xaxis.range.map(forPlotly),
    tickvals: ticks.map(forPlotly),
    ticktext: ticks.map((at, index) => tickText(at, ticks[index - 1], step)),
    hoverformat: "%Y-%m-%dT%H:%M:%SZ",
    labelalias: Object.fromEntries(points.map((at) => [utc(at), written(at, "dated", isRepeated(at))])),
  });
  for (const trace of data) trace.x = trace.x.map(forPlotly);
  for (const shape of shapes) Object.assign(shape, { x0: forPlotly(shape.x0), x1: forPlotly(shape.x1) });
}
