// Light or dark follows the system, until the person chooses the other.

function chooseTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const { dataset } = document.documentElement;
  const chosen = (dataset.theme || system) === "dark" ? "light" : "dark";
  dataset.theme = chosen === system ? "" : chosen;
  localStorage.setItem("rtq-theme", dataset.theme);
}

addEventListener("DOMContentLoaded", () => byId("theme")?.addEventListener("click", chooseTheme));
document.documentElement.dataset.theme = localStorage.getItem("rtq-theme") ?? "";
