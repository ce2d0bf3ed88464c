const PAGE = 50;
const rows = JSON.parse(byId("error-data").textContent);
const [form, list, more] = ["filters", "error-rows", "more"].map(byId);
const menus = [...form.querySelectorAll("select")];
// Scripts without spaces have no edges of words to look for.
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]/u;
const LETTER = "[[\\p{L}\\p{N}\\p{M}_]--" + UNSPACED.source + "]";
let matching = [];

// A menu's values are JSON, so that no label can be taken for "any", nor for "no label".
function addOption(menu, value) {
  const key = JSON.stringify(value);
  if (!(menu.keys ??= new Set()).has(key)) menu.add(new Option(value ?? "no label", key));
  menu.keys.add(key);
  menu.parentElement.hidden = false;
  return key;
}

const pairs = rows.flatMap((row) => row.confusions);
const choices = {
  label: pairs.flat().filter((label) => label !== null),
  gold: pairs.map((pair) => pair[0]),
  answer: pairs.map((pair) => pair[1]),
  kind: rows.flatMap((row) => row.faults.map((fault) => fault[0])),
};
for (const menu of menus) [...new Set(choices[menu.name])].sort().forEach((value) => addOption(menu, value));

function wholeWord(word) {
  const edge = (character, way) => (new RegExp(LETTER, "v").test(character) ? `(?${way}!${LETTER})` : "");
  const characters = [...word];
  const spelled = characters.map((character) => `\\u{${character.codePointAt(0).toString(16)}}`).join("");
  return new RegExp(edge(characters[0], "<") + spelled + edge(characters.at(-1), ""), "v");
}

function searched(row) {
  const texts = row.texts.map((parts) => parts.map((part) => part.text).join(""));
  return (row.searched ??= [row.id, ...texts, row.gold, row.answer].join("\n").toLowerCase());
}

function shownText(parts) {
  const pieces = parts.flatMap((part) => [
    part.sides.length ? element("mark", part.sides.join(" "), part.text) : part.text,
    ...part.labels.map(([side, name]) => element("sup", side, name)),
  ]);
  return element("div", "text", ...pieces);
}

function shownRow(row) {
  const fact = (name, className, ...values) => element("div", className, element("dt", "", name), element("dd", "text", ...values));
  const facts = element("dl", "");
  if (row.gold || row.answer) facts.append(fact("Gold", "gold", row.gold || "–"), fact("Answer", "answer", row.answer || "–"));
  facts.append(fact(list.dataset.severity, "", String(+row.severity.toPrecision(3))), fact("Id", "id", row.id));
  const item = element("li", "", ...row.texts.map(shownText), facts);
  const faults = row.faults.map(([kind, label]) => element("span", `chip ${kind === "missed" ? "gold" : "answer"}`, element("b", "", kind), ` ${label}`));
  if (faults.length) item.append(element("p", "faults", ...faults));
  if (row.truncated) item.append(element("p", "faint truncated", "Truncated: the model read only part of this text."));
  if (row.explanation?.words.length) {
    const { label, words } = row.explanation;
    const lead = label === null ? "Moved by" : `${words[0].weight > 0 ? "Towards" : "Away from"} ${label}:`;
    const chips = words.map((word) => element("span", "chip", element("b", "", word.text), ` ${word.weight > 0 ? "+" : ""}${+word.weight.toPrecision(2)}`));
    item.append(element("p", "moved", element("span", "faint", lead), ...chips));
  }
  return item;
}

function showMore() {
  list.append(...matching.slice(list.children.length, list.children.length + PAGE).map(shownRow));
  more.hidden = list.children.length === matching.length;
}

function filter() {
  const wanted = Object.fromEntries(menus.filter((menu) => menu.value).map((menu) => [menu.name, JSON.parse(menu.value)]));
  const fits = (name, ...values) => !(name in wanted) || values.includes(wanted[name]);
  const isAsked = ([gold, answer]) => fits("label", gold, answer) && fits("gold", gold) && fits("answer", answer);
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean).map(wholeWord);
  matching = rows.filter(
    (row) =>
      (isAsked([]) || row.confusions.some(isAsked)) &&
      fits("kind", ...row.faults.map((fault) => fault[0])) &&
      words.every((word) => word.test(searched(row))),
  );
  byId("found").textContent = matching.length.toLocaleString("en");
  list.replaceChildren();
  showMore();
}

function clear() {
  for (const field of [...menus, byId("search")]) field.value = "";
}

// A cell of a matrix names its labels by their places, which keeps a large one small.
function filterOf(link) {
  if (link.dataset.filter) return JSON.parse(link.dataset.filter);
  const matrix = link.closest(".matrix");
  const labels = (matrix.labels ??= JSON.parse(matrix.dataset.labels));
  return { gold: labels[link.closest("tr").sectionRowIndex], answer: labels[link.dataset.column] };
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-filter], .matrix a");
  if (!link) return;
  event.preventDefault();
  clear();
  for (const [name, value] of Object.entries(filterOf(link))) form.elements[name].value = addOption(form.elements[name], value);
  filter();
  byId("errors").scrollIntoView();
  byId("errors").focus();
});
for (const kind of ["mouseover", "focusin"]) {
  document.addEventListener(kind, ({ target }) => {
    if (!target.matches?.("a[data-column]")) return;
    const { gold, answer } = filterOf(target);
    target.title = `${gold ?? "no label"} → ${answer ?? "no label"}: ${target.textContent}`;
  });
}
form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", () => (clear(), filter()));
more.addEventListener("click", showMore);
filter();
