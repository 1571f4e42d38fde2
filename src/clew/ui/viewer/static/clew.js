// Every page works without this. It adds the keys, keeps a page that has a version up to date, and remembers a sign-in.
"use strict";

const POLL_MS = 1500;

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, select")) return;
  const target = { "/": "#search", j: "[rel=next]", k: "[rel=prev]" }[event.key];
  const element = target && document.querySelector(target);
  if (!element) return;
  event.preventDefault();
  element.href ? element.click() : element.focus();
});

function isInUse(main) {
  return document.hidden || !getSelection().isCollapsed || main.querySelector("input:focus");
}

async function refresh(main) {
  const address = new URL(location);
  address.searchParams.set("since", main.dataset.version);
  const answer = await fetch(address);
  if (answer.status === 401 || answer.status === 404) return location.reload(); // a new viewer, or the run has gone
  if (answer.status !== 200) return;
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html").querySelector("main");
  const stops = () => [...main.querySelectorAll("a, button")];
  const focused = stops().includes(document.activeElement) && document.activeElement.getAttribute("href");
  main.replaceChildren(...fresh.childNodes);
  main.dataset.version = fresh.dataset.version;
  const same = stops().filter((stop) => stop.tabIndex >= 0 && stop.getAttribute("href") === focused);
  same[0]?.focus({ preventScroll: true });
}

async function follow(main) {
  if (!isInUse(main)) await refresh(main).catch(() => {}); // the viewer may be back at the next try
  setTimeout(follow, POLL_MS, main);
}

const followed = document.querySelector("main[data-version]:not([data-version=''])");
if (followed) setTimeout(follow, POLL_MS, followed);

// A bookmark lacks the path under which this browser signed in. Unlike a cookie, local storage belongs to one port.
const { key, again } = document.querySelector("main").dataset;
if (key) localStorage.signedIn = new URL(".", location);
if (again && localStorage.signedIn) {
  const onward = new URL(again, localStorage.signedIn);
  localStorage.removeItem("signedIn"); // it may be from before a restart, so it is tried once
  location.replace(onward);
}
