"use strict";
const frame = window.frameElement;
const main = document.querySelector("main");

// Airflow keeps one frame and changes its address. The browser's Back button then moves only the frame.
function isWanted() {
  return decodeURIComponent(new URL(frame.src).pathname) === decodeURIComponent(location.pathname);
}

function keepInStep() {
  const hideIfStale = () => (main.hidden = !isWanted());
  new MutationObserver(hideIfStale).observe(frame, { attributeFilter: ["src"] });
  if (hideIfStale()) {
    const cameBack = performance.getEntriesByType("navigation")[0]?.type === "back_forward";
    if (cameBack && main.dataset.link) showInAirflow(main.dataset.link);
    setTimeout(() => isWanted() || location.replace(frame.src), 2000);
  }
}

// The frame's own move makes the entry in the browser's history, as it does after a click in Airflow's grid.
function showInAirflow(link) {
  parent.history.replaceState(parent.history.state, "", link);
  parent.dispatchEvent(new parent.PopStateEvent("popstate"));
}

// Airflow marks its theme with a class on its own page, and remembers it in localStorage.
function followTheme() {
  const names = frame ? [...parent.document.documentElement.classList] : [localStorage.getItem("theme")];
  document.documentElement.style.colorScheme = names.find((name) => name === "dark" || name === "light") ?? "";
}

async function load(details) {
  if (!details.open || !details.dataset.source || "loaded" in details.dataset) return;
  const target = details.lastElementChild;
  details.dataset.loaded = "";
  target.textContent = "Loading…";
  try {
    const answer = await fetch(details.dataset.source);
    if (!answer.headers.get("content-type").startsWith("text/html")) throw new Error(answer.statusText);
    target.innerHTML = await answer.text();
  } catch (error) {
    target.textContent = `The API server did not give this result (${error.message}). Reload the page.`;
  }
  // After a problem, opening it again tries again.
  if (!target.firstElementChild || target.querySelector(".problem")) delete details.dataset.loaded;
}

// The task may end, be cleared or run again while its tab is open.
async function reloadIfChanged() {
  const answer = document.hidden || main.hidden ? null : await fetch("?part=stamp").catch(() => null);
  if (answer?.ok && (await answer.text()).trim() !== main.dataset.stamp) location.reload();
  else setTimeout(reloadIfChanged, 4000);
}

// What a mapped instance was given need not come from a task, and then only Airflow has it.
async function showItem(box) {
  const answer = await fetch(box.dataset.address);
  const fields = (answer.ok && (await answer.json()).rendered_fields) || {};
  const { op_kwargs: named, ...others } = fields;
  const given = named && typeof named === "object" ? { ...others, ...named } : fields;
  const listed = JSON.parse(box.dataset.listed);
  for (const [name, value] of Object.entries(given)) {
    const text = JSON.stringify(value);
    if (listed.includes(name) || (name in others && ["null", "[]", "{}", '"()"'].includes(text))) continue;
    for (const [tag, content] of [["dt", name], ["dd", text]]) {
      box.lastElementChild.appendChild(document.createElement(tag)).textContent = content;
    }
    box.hidden = false;
  }
}

// A link in Airflow's own page makes an entry in the browser's history that outlasts a reload. A move of the frame does not.
function openInAirflow(href) {
  Object.assign(parent.document.createElement("a"), { href }).click();
}

function click(event) {
  const link = event.target.closest("a");
  if (link && frame && !event.ctrlKey && !event.metaKey) {
    event.preventDefault(); // or Airflow would open inside the frame
    openInAirflow(link.getAttribute("href"));
  } else if (event.target.matches("button")) {
    // navigator.clipboard needs HTTPS.
    getSelection().selectAllChildren(event.target.parentElement.nextElementSibling);
    event.target.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  }
}

followTheme();
if (frame) {
  new MutationObserver(followTheme).observe(parent.document.documentElement, { attributeFilter: ["class"] });
  keepInStep();
}
document.addEventListener("toggle", (event) => load(event.target), true);
document.addEventListener("click", click);
document.querySelectorAll("details[open]").forEach(load);
document.querySelectorAll("#item").forEach(showItem);
if (main.dataset.stamp) setTimeout(reloadIfChanged, 4000);
