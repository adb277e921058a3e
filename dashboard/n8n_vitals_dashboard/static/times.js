// The server writes UTC. The viewer reads and types their own time zone, on the 24-hour clock that charts use.

const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const DAY = { month: "short", day: "numeric" };
const formats = {
  clock: new Intl.DateTimeFormat(undefined, CLOCK),
  dated: new Intl.DateTimeFormat(undefined, { ...DAY, ...CLOCK }),
  full: new Intl.DateTimeFormat(undefined, { year: "numeric", ...DAY, ...CLOCK, timeZoneName: "short" }),
};

export function localiseTimes(root) {
  const today = new Date().toDateString();
  for (const element of root.querySelectorAll("time[datetime]")) {
    const at = new Date(element.dateTime);
    const style = element.dataset.style || (at.toDateString() === today ? "clock" : "dated");
    element.textContent = formats[style].format(at);
    element.title = formats.full.format(at);
  }
  for (const element of root.querySelectorAll("[data-zone]")) {
    element.textContent = formats.full.resolvedOptions().timeZone;
  }
  for (const element of root.querySelectorAll(".with-script")) element.className = "";
  const field = root.getElementById("time-at");
  if (field?.defaultValue) field.defaultValue = wallClock(Date.parse(field.defaultValue)).slice(0, 19).replace("T", " ");
}

// Gives a typed time of day its zone, and without a date the last day on which it came. The server reads the rest.
export function withZone(typed, latest) {
  const parts = typed.trim().match(/^(?:(\d{4}-\d\d-\d\d)(?:[ T]+|$))?(?:(\d\d?)(:\d\d(?::\d\d)?))?$/);
  if (!parts?.[0]) return typed;
  const [, day, hour = "0", rest = ":00"] = parts;
  const at = new Date(`${day ?? wallClock(latest).slice(0, 10)}T${hour.padStart(2, "0")}${rest}`);
  if (!day && at > latest) at.setDate(at.getDate() - 1);
  return Number.isNaN(at.getTime()) ? typed : utc(at);
}

export function utc(at) {
  return `${at.toISOString().slice(0, 19)}Z`;
}

// Plotly knows no time zones, so it is given the viewer's wall-clock time.
export function wallClock(epochMilliseconds) {
  if (epochMilliseconds === null) return null;
  const offset = new Date(epochMilliseconds).getTimezoneOffset() * 60_000;
  return new Date(epochMilliseconds - offset).toISOString().slice(0, -1);
}
