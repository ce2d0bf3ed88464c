const forms = [...document.forms];
const [answer, problem, progress, stop] = ["answer", "problem", "progress", "stop"].map(byId);
const key = byId("key");
// Of a longer part that the model did not read, only the ends are shown.
const UNREAD_CHARACTERS = 300;
const NOTES = {
  "blank text": "The text is blank to the model, so no answer to it means anything.",
  "text unknown to the model": "The model knows none of this text's words or signs, so no answer to it means anything.",
};
const SERVER_GONE = "The server does not answer. Check that “bertune serve” is still running, and try again. What you typed is kept.";

function valueOf(field) {
  if (field.type === "number") return field.value === "" ? null : field.valueAsNumber;
  if (field.dataset.kind === "texts") return field.value.split("\n").filter((line) => line.trim());
  return field.dataset.kind === "numbers" ? JSON.parse(field.value) : field.value;
}

// Each span is shown by its own function `show`. The offsets count code points.
function marked(text, spans) {
  const characters = [...text];
  const shown = element("p", "text");
  let at = 0;
  for (const span of [...spans].sort((a, b) => a.start - b.start)) {
    shown.append(characters.slice(at, span.start).join(""), ...span.show(characters.slice(span.start, span.end)));
    at = span.end;
  }
  shown.append(characters.slice(at).join(""));
  return shown;
}

function showUnread(characters) {
  const struck = (part) => Object.assign(element("mark", "unread", part.join("")), { title: "The model did not read this." });
  const hidden = characters.length - UNREAD_CHARACTERS;
  if (hidden < UNREAD_CHARACTERS) return [struck(characters)];
  const gap = element("span", "left-out", ` [${hidden.toLocaleString("en")} more characters] `);
  return [struck(characters.slice(0, UNREAD_CHARACTERS / 2)), gap, struck(characters.slice(-UNREAD_CHARACTERS / 2))];
}

// A paragraph for each field that has a span, or a part that was not read. No span reaches into such a part.
function markedFields(input, spans, unread) {
  return Object.keys(input).flatMap((field) => {
    const cut = unread.find((part) => part.field === field);
    const own = spans.filter((span) => span.field === field);
    if (!cut) return own.length ? [marked(input[field], own)] : [];
    const clipped = (span) => (span.start < cut.start ? { ...span, end: Math.min(span.end, cut.start) } : { ...span, start: Math.max(span.start, cut.end) });
    return [marked(input[field], [...own.map(clipped).filter((span) => span.start < span.end), { ...cut, show: showUnread }])];
  });
}

const kindOf = (span) => span.type ?? span.tag ?? "";

function foundSpans(input, spans) {
  const field = "context" in input ? "context" : "text";
  const shown = (span) => (characters) => [element("mark", "answer", characters.join("")), element("sup", "answer", kindOf(span))];
  return spans.map((span) => ({ ...span, field, show: shown(span) }));
}

function explanation(input, { explained, words }, unread) {
  const largest = Math.max(...words.map((word) => Math.abs(word.weight)), 1e-9);
  const weighed = (word) => (characters) => {
    const mark = element("mark", word.weight > 0 ? "for" : "against", characters.join(""));
    mark.style.setProperty("--share", Math.abs(word.weight) / largest);
    return [Object.assign(mark, { title: String(word.weight) })];
  };
  const sides = explained === null ? "Blue words raise the number, and orange ones lower it" : `Blue words speak for ${explained}, and orange ones against it`;
  const lead = element("p", "faint", `${sides}. First comes “${words[0].text}”.`);
  const spans = words.map((word) => ({ ...word, show: weighed(word) }));
  return element("div", "moved-by", lead, ...markedFields(input, spans, unread));
}

function shareRow(names, share) {
  const bar = element("td", "n bar", share.toFixed(3));
  bar.style.setProperty("--share", share);
  return element("tr", "", ...names.map((name) => element("td", "name", name)), bar);
}

function probabilities(byLabel) {
  const likeliest = Object.entries(byLabel).sort((a, b) => b[1] - a[1]);
  return element("table", "", ...likeliest.slice(0, 10).map(([label, share]) => shareRow([label], share)));
}

function confidences(spans, noun) {
  const head = element("tr", "", element("th", "", noun), element("th", "", "Type"), element("th", "n", "Confidence"));
  const rows = spans.map((span) => shareRow([span.text, kindOf(span)], span.probability));
  return element("table", "spans", element("thead", "", head), element("tbody", "", ...rows));
}

function showPrediction(input, found, whyUnexplained) {
  const unread = found.unread ?? [];
  const doubt = Object.hasOwn(NOTES, found.note) ? NOTES[found.note] : null;
  if (doubt) answer.append(element("p", "warning", doubt));
  const where = unread.length ? " That part is struck through below." : "";
  if (found.truncated) answer.append(element("p", "warning", `The text is longer than the model reads, so part of it was left out.${where}`));
  const guesses = found.guesses?.map((own) => own.guess);
  const main = found.label ?? (found.labels ?? guesses)?.join(", ") ?? found.value ?? found.answer ?? found.score;
  if (found.abstained) answer.append(element("h2", "", doubt ? "No answer" : "Not sure enough to answer"));
  else if (main !== undefined) answer.append(element("h2", "text", String(main) || "None"));
  const likeliest = found.likeliest_label ?? found.likeliest_labels?.join(", ");
  if (found.abstained && likeliest && !doubt) answer.append(element("p", "text likeliest", `Likeliest: ${likeliest}`));
  if (found.abstained && found.labels?.length) answer.append(element("p", "text", `Sure of: ${main}`));
  const listed = found.entities ?? found.phrases;
  if (listed?.length === 0) answer.append(element("p", "", `No ${found.entities ? "entity" : "phrase"} was found.`));
  if (whyUnexplained) answer.append(element("p", "faint unexplained", whyUnexplained));
  if ("explained" in found && found.words.length && !doubt) answer.append(explanation(input, found, unread));
  else answer.append(...markedFields(input, foundSpans(input, listed ?? (found.start == null ? [] : [found])), unread));
  if (listed?.length) answer.append(confidences(listed, found.entities ? "Entity" : "Phrase"));
  if (found.probabilities) answer.append(probabilities(found.probabilities));
  const json = element("details", "", element("summary", "", "JSON"), element("pre", "", JSON.stringify(found, null, 2)));
  json.open = main === undefined && !listed && !found.abstained;
  answer.append(json);
}

function showSamples(prompt, { samples, is_done }) {
  const parts = samples.flatMap((sample, number) => [
    element("h3", "", `Sample ${number + 1}`),
    element("p", "text sample", element("span", "faint", prompt), sample.text),
    ...(is_done && !sample.ended ? [element("p", "faint cut", `Cut off after ${sample.token_ids.length} new tokens.`)] : []),
  ]);
  answer.replaceChildren(...parts);
  progress.textContent = is_done ? "" : `Writing: ${Math.max(...samples.map((sample) => sample.token_ids.length))} tokens so far.`;
}

function refuseKey() {
  key.focus();
  throw new Error("The API key is missing or wrong. Type it into the field “API key” above.");
}

// A browser has only words of its own for a lost connection, such as "Failed to fetch".
function whileConnected(promise, signal) {
  return promise.catch((error) => {
    throw signal?.aborted ? error : new Error(SERVER_GONE);
  });
}

async function post(route, body, signal) {
  const headers = { "Content-Type": "application/json" };
  if (key && !/^[!-~]+$/.test(key.value.trim())) refuseKey();
  if (key) headers.Authorization = `Bearer ${key.value.trim()}`;
  // A proxy may serve this page under a path, with or without a closing slash.
  const address = `${location.origin}${location.pathname.replace(/\/?$/, "/")}${route}`;
  const response = await whileConnected(fetch(address, { method: "POST", headers, body: JSON.stringify(body), signal }), signal);
  if (response.ok) return response;
  if (response.status === 401 && key) refuseKey();
  if (response.status === 401) throw new Error("The server asks for a key now. Reload this page.");
  // A proxy's own refusal is not our JSON.
  const refusal = await response.json().catch(() => null);
  if (typeof refusal?.error === "string") throw new Error(refusal.error);
  throw new Error([502, 503, 504].includes(response.status) ? SERVER_GONE : `The request was refused with the status ${response.status}.`);
}

async function generate(input) {
  const leaving = new AbortController();
  Object.assign(stop, { hidden: false, onclick: () => leaving.abort(new Error("Stopped.")) });
  const response = await post("generate", { ...input, stream: true }, leaving.signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let latest = null;
  for (let pending = "", part; !(part = await whileConnected(reader.read(), leaving.signal)).done; ) {
    const lines = (pending + part.value).split("\n");
    pending = lines.pop();
    if (lines.length) showSamples(input.prompt, (latest = JSON.parse(lines.at(-1))));
  }
  if (!latest?.is_done) throw new Error(SERVER_GONE);
}

async function ask(form) {
  // A field called "elements" or "dataset" would hide the form's own.
  const fields = [...Element.prototype.querySelectorAll.call(form, "[name]")];
  const { route, task, explainedCharacters } = Reflect.get(HTMLElement.prototype, "dataset", form);
  const empty = fields.find((field) => route === "predict" && !["optional text", "cell"].includes(field.dataset.kind) && !field.value.trim());
  empty?.focus();
  if (empty) throw new Error(`Type the ${empty.name.replace("_", " ")} first.`);
  const input = Object.fromEntries(fields.map((field) => [field.name, valueOf(field)]));
  if (route === "generate") return generate(input);
  const [length, limit] = [[...fields.map((field) => field.value).join("")].length, Number(explainedCharacters)];
  const response = await post(route, { inputs: [input], task: task || null, explain: length <= limit, unread: true });
  const [found] = (await whileConnected(response.json())).predictions;
  const tooLong = `The words behind the answer are shown for up to ${limit.toLocaleString("en")} characters, and this has ${length.toLocaleString("en")}. Try a part of it.`;
  showPrediction(input, found, limit && length > limit ? tooLong : null);
}

for (const form of forms) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const button = form.querySelector("button");
    answer.replaceChildren();
    problem.hidden = button.disabled = true;
    progress.textContent = "Working.";
    await ask(form).catch((error) => Object.assign(problem, { hidden: false, textContent: error.message }));
    [button.disabled, progress.textContent] = [false, ""];
    if (stop) stop.hidden = true;
  });
}

byId("task")?.addEventListener("change", (event) => {
  forms.forEach((form) => (form.hidden = form.dataset.task !== event.target.value));
  answer.replaceChildren();
});
