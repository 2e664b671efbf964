// The script of the review page, on which a person marks pairs of spellings as same or different.
// `page.py` embeds it, and `_arranged` there makes its `data`. An entry is a position in
// `data.texts`, and a group is a run of entries: a cluster, or one unmatched spelling. A link is
// [entry, entry, distance]. Only one page of cards is ever in the document.
//
// Invariant: the user's text reaches the document only as text nodes and attribute values.

const CARDS_PER_PAGE = 40;
const FIRST_SPELLINGS = 8;
const MORE_SPELLINGS = 200;
const MISSES_PER_CARD = 2;
const LONGEST_CHAIN = 12;

const $ = (selector, within = document) => within.querySelector(selector);
const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];
const range = (start, stop) => Array.from({ length: stop - start }, (_, i) => start + i);
const number = new Intl.NumberFormat("en").format;
const count = (n, thing) => `${number(n)} ${thing}${n === 1 ? "" : "s"}`;

// The clusters.

const data = JSON.parse($("#data").textContent);
const entryOf = new Map(data.keys.map((key, entry) => [key, entry]));
const groups = range(0, data.labels.length);
const clusters = groups.filter((group) => data.labels[group] >= 0);
const singles = groups.filter((group) => data.labels[group] < 0);
const entriesOf = (group) => range(data.starts[group], data.starts[group + 1]);
const rowsIn = (entries) => entries.reduce((total, entry) => total + data.counts[entry], 0);

const groupOf = new Int32Array(data.texts.length);
for (const group of groups) groupOf.fill(group, data.starts[group], data.starts[group + 1]);

const weakestOf = new Map(data.weakest.map((link) => [groupOf[link[0]], link]));
const missesOf = new Map();
for (const link of data.misses) {
  addTo(missesOf, groupOf[link[0]], link);
  addTo(missesOf, groupOf[link[1]], link);
}

function addTo(lists, name, item) {
  if (!lists.has(name)) lists.set(name, []);
  lists.get(name).push(item);
}

/** An entry's text, with escapes for control codes and for marks that reverse the writing. */
function shown(entry) {
  const escape = (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return data.texts[entry].replace(/[^\P{Cc}\t\n]|[\u202a-\u202e\u2066-\u2069]/gu, escape);
}

const quoted = (entry) => `“\u2068${shown(entry).replace(/^(.{60}).+/su, "$1…")}\u2069”`;

// The marks. Each is [key, key, verdict]. The browser keeps the steps that made them, and a step
// is a list of marks, in which a verdict of null takes a mark away. So undo outlives a reload.

const STORE = `gdbscan review ${data.name}`;
const pairName = (a, b) => (a < b ? `${a} ${b}` : `${b} ${a}`);
const verdictOn = (a, b) => marks.get(pairName(data.keys[a], data.keys[b]))?.[2] ?? null;
let steps = [];
let marks;

function loadSteps() {
  try {
    steps = JSON.parse(localStorage.getItem(STORE)) ?? [];
  } catch {
    // The browser keeps nothing for this page. `saveSteps` will say so.
  }
  marks = replayed(steps);
}

function saveSteps(message) {
  marks = replayed(steps);
  try {
    localStorage.setItem(STORE, JSON.stringify(steps));
    say(message);
  } catch {
    say(`${message} This browser cannot keep the marks, so download them before you leave.`, true);
  }
}

function replayed(someSteps) {
  const found = new Map();
  for (const [a, b, verdict] of [data.marks, ...someSteps].flat()) {
    found.delete(pairName(a, b));
    if (verdict) found.set(pairName(a, b), [a, b, verdict]);
  }
  return found;
}

/** A chain of keys that are marked the same, but whose ends are marked different, or null. */
function contradiction(someMarks) {
  const partners = new Map();
  for (const [a, b, verdict] of someMarks.values()) {
    if (verdict === "same") {
      addTo(partners, a, b);
      addTo(partners, b, a);
    }
  }
  const rootOf = new Map();
  for (const root of partners.keys()) {
    if (!rootOf.has(root)) for (const key of reached(root, partners).keys()) rootOf.set(key, root);
  }
  for (const [a, b, verdict] of someMarks.values()) {
    if (verdict === "different" && rootOf.has(a) && rootOf.get(a) === rootOf.get(b)) {
      const towardsB = reached(b, partners);
      const chain = [a];
      while (chain.at(-1) !== b) chain.push(towardsB.get(chain.at(-1)));
      return chain;
    }
  }
  return null;
}

/** A breadth-first search: each key that it reaches, with the key that it came from. */
function reached(start, partners) {
  const from = new Map([[start, null]]);
  for (const key of from.keys()) {
    for (const partner of partners.get(key)) if (!from.has(partner)) from.set(partner, key);
  }
  return from;
}

/** Give these pairs of entries one verdict, unless that contradicts other marks. */
function mark(pairs, verdict, message) {
  const step = pairs.map(([a, b]) => [data.keys[a], data.keys[b], verdict]);
  const chain = contradiction(replayed([...steps, step]))?.map((key) => quoted(entryOf.get(key)));
  if (chain) {
    if (chain.length > LONGEST_CHAIN) chain.splice(1, chain.length - LONGEST_CHAIN, "…");
    say(`Not marked: the ends of ${chain.join(" = ")} would be both the same and different.`, true);
    return false;
  }
  steps.push(step);
  saveSteps(message);
  showMarks();
  return true;
}

/** Mark one pair, and say whether it now has that verdict. */
function markPair([a, b], verdict) {
  const both = `${quoted(a)} and ${quoted(b)}`;
  if (verdictOn(a, b) === verdict) return true;
  if (!verdict) return mark([[a, b]], null, `Took away the mark on ${both}.`);
  return mark([[a, b]], verdict, `Marked ${both} as ${verdict === "same" ? "the same" : verdict}.`);
}

function confirmCluster(group) {
  const [first, ...others] = entriesOf(group);
  const pairs = others.filter((entry) => !verdictOn(first, entry)).map((entry) => [first, entry]);
  if (!pairs.length) return say("Each spelling of this cluster has a mark already.");
  mark(pairs, "same", `Marked ${count(pairs.length, "spelling")} as the same as ${quoted(first)}.`);
}

function undo() {
  if (!steps.length) return say("There is nothing to undo.");
  saveSteps(`Undid ${count(steps.pop().length, "mark")}.`);
  if (state.view === "marks") showView();
  showMarks();
}

// The file of corrections, as `cli/objects/corrections.py` reads it.

/** A ' comes before a text that a spreadsheet might take for a formula, a number or a date. */
function cell(key) {
  // Where Excel expects semicolons it ignores our quotes, so these could start a formula's cell.
  const text = data.texts[entryOf.get(key)].replaceAll(";", ",").replace(/\p{Cc}/gu, " ");
  const guard = /^\P{L}|\d|^(true|false)$/iu.test(text) ? "'" : "";
  return `"${guard}${text.replaceAll('"', '""')}"`;
}

function download() {
  const rows = [...marks.values()].map(([a, b, verdict]) => [verdict, cell(a), cell(b), a, b]);
  const lines = ["verdict,a,b,key_a,key_b", ...rows].join("\r\n");
  const link = document.createElement("a");
  // Excel needs the byte-order mark to read UTF-8.
  link.href = URL.createObjectURL(new Blob([`\ufeff${lines}\r\n`], { type: "text/csv" }));
  link.download = "corrections.csv";
  link.click();
  say(`Downloaded ${count(marks.size, "mark")}. Run the command again with --corrections FILE.`);
}

// Search ignores case and accents, and finds the entries that have all the words.

const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
let foldedTexts;

function search() {
  const words = folded($("#search").value).split(/\s+/).filter(Boolean);
  foldedTexts ??= data.texts.map(folded);
  state.hits = words.length ? foldedTexts.map((t) => words.every((word) => t.includes(word))) : null;
  const sizes = Object.entries(VIEWS).map(([view, { items }]) => [view, items().length]);
  // A spelling that is in no cluster would otherwise seem to be missing.
  if (!VIEWS[state.view].items().length) state.view = sizes.find(([, n]) => n)?.[0] ?? state.view;
  showView(state.view, 0);
  say(state.hits ? `Found ${count(state.hits.filter(Boolean).length, "spelling")}.` : "");
}

const isHit = (entry) => !state.hits || state.hits[entry];
const groupsWithHits = (some) => (state.hits ? some.filter((g) => entriesOf(g).some(isHit)) : some);
const pairsWithHits = (some) => some.filter(([a, b]) => isHit(a) || isHit(b));
const markedPairs = () => [...marks.values()].map(([a, b]) => [entryOf.get(a), entryOf.get(b)]);

// The views.

const VIEWS = {
  clusters: {
    about: "The most doubtful come first: those with a wide gap inside, and a narrow one to the rest.",
    items: () => groupsWithHits(clusters),
    cards: (some) => some.map(clusterCard),
  },
  misses: {
    about: "These pairs were kept apart, though they are close. The closest come first.",
    items: () => pairsWithHits(data.misses),
    cards: (some) => [listCard(some.map((link) => pairLine("Near miss", link)))],
  },
  singles: {
    about: "These are in no cluster. To match one, pin it, find its partner, and mark that.",
    items: () => groupsWithHits(singles),
    cards: (some) => [listCard(some.map((group) => entryLine(data.starts[group], null)))],
  },
  marks: {
    about: "The latest come first. Press a mark again to take it away.",
    items: () => pairsWithHits(markedPairs().reverse()),
    cards: (some) => [listCard(some.map((pair) => pairLine("Mark", pair)))],
  },
};

const state = { view: "clusters", page: 0, pages: 1, hits: null, pinned: null };

/** What each line and card shows: a `pair`, an `entry` and its cluster's `first`, or a `group`. */
const subjects = new WeakMap();

function showView(view = state.view, page = state.page) {
  const hadFocus = $("#cards").contains(document.activeElement);
  const items = VIEWS[view].items();
  state.view = view;
  state.pages = Math.max(1, Math.ceil(items.length / CARDS_PER_PAGE));
  state.page = Math.min(page, state.pages - 1);
  const some = items.slice(state.page * CARDS_PER_PAGE, (state.page + 1) * CARDS_PER_PAGE);
  $("#cards").replaceChildren(...(some.length ? VIEWS[view].cards(some) : []));
  $("#about").textContent = some.length ? VIEWS[view].about : "There is nothing here.";
  $("#pager").hidden = state.pages === 1;
  $("#place").textContent = `Page ${number(state.page + 1)} of ${number(state.pages)}`;
  $("#previous").disabled = state.page === 0;
  $("#next").disabled = state.page === state.pages - 1;
  for (const button of $$("#views button")) {
    button.setAttribute("aria-pressed", button.dataset.view === view);
    $(".count", button).textContent = number(VIEWS[button.dataset.view].items().length);
  }
  showMarks();
  if (hadFocus) $(".line")?.focus();
}

/** Bring each button up to date, and leave the lines and the focus where they are. */
function showMarks() {
  for (const line of $$(".line")) {
    const pair = pairOf(line);
    for (const button of $$("[data-verdict]", line)) {
      button.classList.toggle("absent", !pair);
      button.setAttribute("aria-pressed", !!pair && verdictOn(...pair) === button.dataset.verdict);
    }
    $(".pin", line).setAttribute("aria-pressed", subjects.get(line).entry === state.pinned);
  }
  $("[data-view=marks] .count").textContent = number(VIEWS.marks.items().length);
  $("#undo").disabled = !steps.length;
  $("#pinned").hidden = state.pinned === null;
  if (state.pinned !== null) $("#pinned bdi").textContent = shown(state.pinned);
}

/** The two entries that a line's buttons are about, or null if it has no partner. */
function pairOf(line) {
  const { pair, entry, first } = subjects.get(line);
  if (pair) return pair;
  const partner = state.pinned ?? first;
  return partner === null || data.keys[partner] === data.keys[entry] ? null : [partner, entry];
}

function pin(entry) {
  state.pinned = entry === state.pinned ? null : entry;
  showMarks();
  say(state.pinned === null ? "Unpinned." : `Pinned ${quoted(entry)}. Now mark another spelling.`);
}

function say(message, isProblem = false) {
  $("#status").textContent = message;
  $("#status").classList.toggle("problem", isProblem);
}

// Cards and lines.

const made = (template) => $(`#${template}`).content.firstElementChild.cloneNode(true);

function element(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

function clusterCard(group) {
  const card = made("card");
  const entries = entriesOf(group);
  const [first, ...others] = entries;
  subjects.set(card, { group });
  $("h2 bdi", card).textContent = shown(first);
  const facts = [count(rowsIn(entries), "row"), count(entries.length, "spelling")];
  $(".facts", card).textContent = [`cluster ${data.labels[group]}`, ...facts].join(" · ");
  if (others.length) {
    $(".head", card).append(element("button", "All the same", { onclick: () => confirmCluster(group) }));
  }

  const waiting = [first, ...others.filter(isHit), ...others.filter((entry) => !isHit(entry))];
  const nextLines = (n) => waiting.splice(0, n).map((entry) => entryLine(entry, first));
  card.append(...nextLines(FIRST_SPELLINGS));
  if (waiting.length) card.append(moreButton(nextLines, waiting));
  if (weakestOf.has(group)) card.append(pairLine("Weakest link", weakestOf.get(group)));
  for (const [a, b, distance] of missesOf.get(group)?.slice(0, MISSES_PER_CARD) ?? []) {
    card.append(pairLine("Near miss", groupOf[a] === group ? [a, b, distance] : [b, a, distance]));
  }
  return card;
}

function moreButton(nextLines, waiting) {
  const label = () => `Show more spellings (${number(waiting.length)})`;
  const button = element("button", label(), { className: "more" });
  button.onclick = () => {
    const lines = nextLines(MORE_SPELLINGS);
    button.before(...lines);
    button.textContent = label();
    if (!waiting.length) button.remove();
    showMarks();
    lines[0].focus();
  };
  return button;
}

function listCard(lines) {
  const card = element("div", "", { className: "card" });
  card.append(...lines);
  return card;
}

function entryLine(entry, first) {
  const text = first === null ? element("bdi", shown(entry)) : contrasted(entry, first);
  const line = newLine(count(data.counts[entry], "row"), [text], `row ${data.rows[entry]}`);
  line.setAttribute("aria-label", `${shown(entry)}, ${count(data.counts[entry], "row")}`);
  subjects.set(line, { entry, first });
  return line;
}

function pairLine(kind, [a, b, distance]) {
  const facts = [`rows ${data.rows[a]}, ${data.rows[b]}`];
  if (distance !== undefined) facts.unshift(`distance ${distance}`);
  const line = newLine(kind, [contrasted(a, b), contrasted(b, a)], facts.join("\n"));
  line.classList.add("pair");
  line.setAttribute("aria-label", `${kind}: ${shown(a)}, and ${shown(b)}`);
  $(".pin", line).classList.add("absent");
  subjects.set(line, { pair: [a, b] });
  return line;
}

function newLine(kind, texts, facts) {
  const line = made("line");
  $(".kind", line).textContent = kind;
  $(".texts", line).append(...texts);
  $(".facts", line).textContent = facts;
  return line;
}

/** An entry's text, in which the words that another entry lacks stand out. */
function contrasted(entry, other) {
  const pieces = (of) => shown(of).split(/([\p{L}\p{M}\p{N}]+)/u); // The odd ones are words.
  const shared = new Set(pieces(other).map(folded));
  const text = document.createElement("bdi");
  pieces(entry).forEach((piece, at) => {
    text.append(at % 2 && !shared.has(folded(piece)) ? element("mark", piece) : piece);
  });
  return text;
}

// The keyboard and the mouse.

const focusedLine = () => document.activeElement.closest(".line");

/** Focus the next of these stops in a direction, on the next page if this one has no more. */
function move(selector, direction) {
  const stops = () => (direction > 0 ? $$(selector) : $$(selector).reverse());
  const here = focusedLine() ?? document.activeElement;
  const side = direction > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const next = stops().find((stop) => here.compareDocumentPosition(stop) & side);
  if (next) return next.focus();
  if (turnPage(direction)) stops()[0]?.focus();
}

function turnPage(direction) {
  const page = state.page + direction;
  if (page < 0 || page >= state.pages) return false;
  showView(state.view, page);
  return true;
}

function showFromTop(view, page) {
  showView(view, page);
  window.scrollTo(0, 0);
  $(".line")?.focus();
}

function markFocused(verdict) {
  const line = focusedLine();
  if (!line) return say("Move to a line first, with J or the down arrow.");
  const pair = pairOf(line);
  if (!pair) return say("This line has nothing to be compared with. Pin another spelling first.");
  if (markPair(pair, verdict) && verdict) move(LINES, 1);
}

function confirmFocused() {
  const group = subjects.get(document.activeElement.closest(".card"))?.group;
  if (group !== undefined) confirmCluster(group);
}

const LINES = ".line, .more";
const FIRST_LINES = ".head + .line";
const KEYS = {
  j: () => move(LINES, 1),
  k: () => move(LINES, -1),
  arrowdown: () => move(LINES, 1),
  arrowup: () => move(LINES, -1),
  n: () => move(state.view === "clusters" ? FIRST_LINES : LINES, 1),
  b: () => move(state.view === "clusters" ? FIRST_LINES : LINES, -1),
  s: () => markFocused("same"),
  d: () => markFocused("different"),
  x: () => markFocused(null),
  a: confirmFocused,
  p: () => pin(subjects.get(focusedLine())?.entry ?? null),
  u: undo,
  e: download,
  "/": () => $("#search").select(),
  "?": () => $("#help").toggleAttribute("open") && $("#help summary").focus(),
};
Object.keys(VIEWS).forEach((view, at) => (KEYS[at + 1] = () => showFromTop(view, 0)));

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target === $("#search")) {
    if (key !== "enter" && key !== "arrowdown") return;
    $(".line")?.focus();
  } else if (KEYS[key] && $("#shortcuts").checked) {
    KEYS[key]();
  } else {
    return;
  }
  event.preventDefault();
});

$("#cards").addEventListener("click", ({ target }) => {
  const line = target.closest(".line");
  const { verdict } = target.dataset;
  if (verdict) markPair(pairOf(line), verdictOn(...pairOf(line)) === verdict ? null : verdict);
  if (target.matches(".pin")) pin(subjects.get(line).entry);
});
for (const button of $$("#views button")) button.onclick = () => showView(button.dataset.view, 0);
$("#search").oninput = search;
$("#undo").onclick = undo;
$("#download").onclick = download;
$("#unpin").onclick = () => pin(null);
$("#previous").onclick = () => showFromTop(state.view, state.page - 1);
$("#next").onclick = () => showFromTop(state.view, state.page + 1);

// The same page in another tab has changed the marks.
window.addEventListener("storage", () => {
  loadSteps();
  showMarks();
});

document.title = `Review ${data.title}`;
$("#title").textContent = data.title;
$("#notes").append(...data.notes.map((note) => element("p", note)));
const unmatched = rowsIn(singles.map((group) => data.starts[group]));
$("#totals").textContent =
  `${count(rowsIn(range(0, data.counts.length)), "row")} with ${count(data.texts.length, "spelling")}: ` +
  `${count(clusters.length, "cluster")}, and ${count(unmatched, "unmatched row")}.`;
loadSteps();
showView();
