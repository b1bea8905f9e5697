// The server renders each view. This shows it, takes the keys, and moves on once the rating is on disk.

import { call, send } from "./server.js";

const POLL_MS = 2000;
// The second half of a double click or tap would answer the next view, which nobody has read.
const DOUBLE_CLICK_MS = 400;
const element = id => document.getElementById(id);
const action = name => document.querySelector(`[data-action=${name}]`);
const criteria = () => [...document.querySelectorAll(".criterion")];

let rater = localStorage.getItem("rater");
let offer = {};
let values = [];
let active = 0;
let busy = false;
let poll;
let shownAt = 0;
const comments = new Map(); // By view, so that an undo does not cost its comment.

async function ask(path, body = {}, saved = null) {
  if (busy) return;
  clearTimeout(poll);
  document.body.ariaBusy = busy = true;
  const waiting = body.view ? "Your answer is not saved yet. This page keeps trying; if you get a new link, open that." : "Trying again.";
  if (body.comment !== undefined) comments.set(body.view, body.comment);
  const reply = await call(`/page/${path}`, { rater, ...body }, waiting);
  document.body.ariaBusy = busy = false;
  if (reply === null) return;
  if (saved !== null) element("saved").textContent = saved;
  show(JSON.parse(reply));
}

function show(next) {
  const changed = next.html !== offer.html || next.view !== offer.view || next.view !== null;
  offer = next;
  const items = count => `${count.toLocaleString()} item${count === 1 ? "" : "s"}`;
  const open = offer.most && !offer.ending;
  element("count").textContent = open ? `${offer.done.toLocaleString()} of at most ${items(offer.most)}` : `${items(offer.done)} done`;
  Object.assign(element("progress"), { hidden: !open, max: offer.most || 1, value: offer.done });
  element("meter").hidden = element("dock").hidden = element("view").hidden = false;
  action("undo").disabled = !offer.last && !offer.view;
  for (const name of ["skip", "comment", "raw"]) action(name).hidden = !offer.view;
  if (!offer.view && !offer.ending) poll = setTimeout(() => ask("next"), POLL_MS);
  if (!changed) return;
  const view = element("view");
  view.innerHTML = offer.html;
  view.dataset.view = offer.view ?? "";
  Object.assign(action("unfold"), { hidden: !view.querySelector("details"), ariaPressed: false });
  action("final").hidden = !view.querySelector(".blocks");
  element("answers").replaceChildren(view.querySelector("template")?.content ?? "");
  const comment = comments.get(offer.view) ?? "";
  Object.assign(element("comment"), { value: comment, hidden: !comment });
  shownAt = performance.now();
  values = criteria().map(() => null);
  scrollTo(0, 0);
  activate(0);
}

function activate(index) {
  active = index;
  const groups = criteria();
  groups.forEach((group, at) => group.classList.toggle("active", at === index && groups.length > 1));
  (groups[index]?.querySelector("input") ?? element("view")).focus({ preventScroll: true });
}

function mark(index, value) {
  values[index] = value;
  for (const button of criteria()[index].querySelectorAll("[data-value]")) {
    button.ariaPressed = value !== null && Number(button.dataset.value) === value;
  }
}

function give(control) {
  const group = control.closest(".criterion");
  const typed = group.querySelector("input");
  if (typed && !typed.reportValidity()) return;
  mark(criteria().indexOf(group), Number(typed ? typed.value : control.dataset.value));
  if (values.includes(null)) return activate(values.indexOf(null));
  const said = criteria().map((group, at) => group.querySelector("[aria-pressed=true]")?.lastChild.textContent ?? values[at]);
  ask("rate", { view: offer.view, values, comment: element("comment").value }, `Saved: ${said.join(", ")}`);
}

const actions = {
  skip: () => ask("rate", { view: offer.view, values: null, comment: element("comment").value }, "Skipped"),
  undo() {
    const given = values.findLastIndex(value => value !== null);
    if (given >= 0) {
      mark(given, null);
      activate(given);
    } else if (offer.last) {
      ask("undo", { view: offer.last }, "Taken back");
    }
  },
  comment() {
    element("comment").hidden = false;
    element("comment").focus();
  },
  raw: () => action("raw").ariaPressed = document.body.classList.toggle("shows-raw"),
  unfold() {
    const open = action("unfold").ariaPressed !== "true";
    action("unfold").ariaPressed = open;
    for (const fold of element("view").querySelectorAll("details")) fold.open = open;
  },
  async final() {
    // The pieces of a long text get their true height only once they are in sight, which moves what follows.
    for (let frame = 0; frame < 8; frame++) {
      element("view").querySelector(".response")?.scrollIntoView();
      await new Promise(requestAnimationFrame);
    }
  },
};

element("dock").addEventListener("click", event => {
  const button = event.target.closest("button");
  if (busy || !button || (event.detail && event.timeStamp - shownAt < DOUBLE_CLICK_MS)) return;
  if (button.dataset.action) actions[button.dataset.action]();
  else give(button);
});

document.addEventListener("keydown", event => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || element("dock").hidden) return;
  const { target } = event;
  const key = event.key.toLowerCase();
  if (target.id === "comment") {
    if (key === "enter" || key === "escape") activate(active);
    return;
  }
  if (target.type === "number" && !/^[a-z]$/.test(key)) {
    if (key === "enter" && !busy && !event.repeat) give(target);
    return;
  }
  const buttons = [...criteria()[active]?.querySelectorAll("[data-keys]") ?? [], ...document.querySelectorAll(".tools button")];
  const button = buttons.find(one => !one.hidden && one.dataset.keys.split(" ").includes(key));
  if (!button) return;
  event.preventDefault();
  // A key that is held down would rate views that nobody has read.
  if (!event.repeat) button.click();
});

function leave() {
  if (rater) send("/page/leave", { rater }, { keepalive: true }).catch(() => {});
}

function start() {
  localStorage.setItem("rater", rater);
  Object.assign(element("rename"), { textContent: rater, hidden: false });
  element("welcome").hidden = true;
  ask("next", {}, "");
}

function askName() {
  if (busy) return;
  clearTimeout(poll);
  leave();
  comments.clear();
  element("dock").hidden = element("view").hidden = element("rename").hidden = true;
  element("welcome").hidden = false;
  element("name").value = rater ?? "";
  element("name").focus();
}

element("welcome").addEventListener("submit", event => {
  event.preventDefault();
  rater = element("name").value.trim();
  if (rater) start();
});
element("rename").addEventListener("click", askName);
addEventListener("pagehide", leave);
addEventListener("beforeunload", event => busy && offer.view && event.preventDefault());

if (rater) start();
else askName();
