// The server writes UTC. The viewer reads their own time zone.

const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit" };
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
  root.getElementById("zone").textContent = formats.full.resolvedOptions().timeZone;
}

// Plotly knows no time zones, so it is given the viewer's wall-clock time.
export function wallClock(epochMilliseconds) {
  if (epochMilliseconds === null) return null;
  const offset = new Date(epochMilliseconds).getTimezoneOffset() * 60_000;
  return new Date(epochMilliseconds - offset).toISOString().slice(0, -1);
}
