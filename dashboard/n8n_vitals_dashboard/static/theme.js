// Runs before the first paint, so that a dark page never flashes white.
if (localStorage.getItem("n8n-vitals-theme")) {
  document.documentElement.dataset.theme = localStorage.getItem("n8n-vitals-theme");
}
