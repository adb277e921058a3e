// The Failures page's link to the last visit, and the report's Print button.

const KEY = "n8n-vitals-failures-seen";

function offerLastVisit(item) {
  // A tab holds on to the visit before its own, so that reloading the page does not lose it.
  if (sessionStorage.getItem(KEY) === null) sessionStorage.setItem(KEY, localStorage.getItem(KEY) ?? "");
  const since = sessionStorage.getItem(KEY);
  if (!item || !since) return;
  const link = item.querySelector("a");
  const url = new URL(link.href);
  url.searchParams.set("since", since);
  link.href = url;
  item.hidden = false;
}

// The time comes from the server and moves with every refresh, so a wrong clock in the browser does no harm.
function rememberVisit() {
  const at = document.getElementById("groups")?.dataset.seenAt;
  if (at) localStorage.setItem(KEY, at);
}

export function enhanceRunPages() {
  document.addEventListener("click", ({ target }) => target.closest("#print") && print());
  if (!document.getElementById("groups")) return;
  offerLastVisit(document.getElementById("last-visit"));
  rememberVisit();
  document.addEventListener("visibilitychange", () => {
    if (document.hidden) return rememberVisit();
    // A tab that was left open for long starts a new visit.
    const seenAt = localStorage.getItem(KEY);
    if (seenAt && Date.now() - Date.parse(seenAt) > 3_600_000) {
      sessionStorage.setItem(KEY, seenAt);
      offerLastVisit(document.getElementById("last-visit"));
    }
  });
}
