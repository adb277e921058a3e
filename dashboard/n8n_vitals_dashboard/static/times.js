// The server writes UTC. The viewer reads and types their own time zone, on the 24-hour clock that charts use.

const MINUTE = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const CLOCK = { ...MINUTE, second: "2-digit" };
const DAY = { month: "short", day: "numeric" };
const STYLES = {
  minute: MINUTE,
  clock: CLOCK,
  date: DAY,
  day: { year: "numeric", ...DAY },
  dated: { ...DAY, ...CLOCK },
  full: { year: "numeric", ...DAY, ...CLOCK, timeZoneName: "short" },
};
const HOUR = 3_600_000;
const formats = new Map();

export function written(at, style, withZone = false) {
  const key = `${style} ${withZone}`;
  if (!formats.has(key)) {
    formats.set(key, new Intl.DateTimeFormat(undefined, { ...STYLES[style], ...(withZone && { timeZoneName: "short" }) }));
  }
  return formats.get(key).format(at);
}

// How far the viewer's clock is ahead of UTC. Times are epoch milliseconds.
export function offsetAt(at) {
  return -new Date(at).getTimezoneOffset() * 60_000;
}

// When the clocks go back, they show an hour twice. Only the zone's name or offset tells the two apart.
export function isRepeated(at) {
  const step = offsetAt(at - 3 * HOUR) - offsetAt(at + 3 * HOUR);
  return step > 0 && offsetAt(at - step) !== offsetAt(at + step);
}

export function utc(at) {
  return `${new Date(at).toISOString().slice(0, 19)}Z`;
}

function asTyped(at) {
  const offset = offsetAt(at);
  const zone = isRepeated(at) ? (offset < 0 ? "-" : "+") + utc(Math.abs(offset)).slice(11, 16) : "";
  return utc(at + offset).slice(0, 19).replace("T", " ") + zone;
}

export function localiseTimes(root) {
  const today = new Date().toDateString();
  const { timeZone } = new Intl.DateTimeFormat().resolvedOptions();
  for (const element of root.querySelectorAll("time[datetime]")) {
    const at = Date.parse(element.dateTime);
    const style = element.dataset.style || (new Date(at).toDateString() === today ? "clock" : "dated");
    element.textContent = written(at, style, isRepeated(at));
    element.title = written(at, "full");
  }
  for (const element of root.querySelectorAll("[data-zone]")) element.textContent = timeZone;
  const form = root.getElementById("time-form");
  if (!form) return;
  const { at, zone } = form.elements;
  zone.value = timeZone;
  if (at.dataset.utc) at.defaultValue = asTyped(Date.parse(at.dataset.utc));
}
