const forms = [...document.forms];
const [answer, problem, progress, stop] = ["answer", "problem", "progress", "stop"].map(byId);
// The server explains no longer text.
const EXPLAINED_CHARACTERS = 20000;

function valueOf(field) {
  if (field.type === "number") return field.value === "" ? null : field.valueAsNumber;
  if (field.dataset.kind === "texts") return field.value.split("\n").filter((line) => line.trim());
  return field.dataset.kind === "numbers" ? JSON.parse(field.value) : field.value;
}

function marked(text, spans, shownSpan) {
  // The offsets count code points.
  const characters = [...text];
  const shown = element("p", "text");
  let at = 0;
  for (const span of spans) {
    shown.append(characters.slice(at, span.start).join(""), ...shownSpan(span, characters.slice(span.start, span.end).join("")));
    at = span.end;
  }
  shown.append(characters.slice(at).join(""));
  return shown;
}

const foundSpan = (span, text) => [element("mark", "answer", text), element("sup", "answer", span.type ?? span.tag ?? "")];

function explanation(input, { explained, words }) {
  const largest = Math.max(...words.map((word) => Math.abs(word.weight)), 1e-9);
  const weighed = (word, text) => {
    const mark = element("mark", word.weight > 0 ? "for" : "against", text);
    mark.style.setProperty("--share", Math.abs(word.weight) / largest);
    return [Object.assign(mark, { title: String(word.weight) })];
  };
  const fields = [...new Set(words.map((word) => word.field))].sort();
  const inOrder = (field) => words.filter((word) => word.field === field).sort((a, b) => a.start - b.start);
  const sides = explained === null ? "Blue words raise the number, and orange ones lower it" : `Blue words speak for ${explained}, and orange ones against it`;
  const lead = element("p", "faint", `${sides}. First comes “${words[0].text}”.`);
  return element("div", "moved-by", lead, ...fields.map((field) => marked(input[field], inOrder(field), weighed)));
}

function probabilities(byLabel) {
  const likeliest = Object.entries(byLabel).sort((a, b) => b[1] - a[1]);
  const rows = likeliest.slice(0, 10).map(([label, share]) => {
    const bar = element("td", "n bar", share.toFixed(3));
    bar.style.setProperty("--share", share);
    return element("tr", "", element("td", "name", label), bar);
  });
  return element("table", "", ...rows);
}

function showPrediction(input, found) {
  if (found.truncated) answer.append(element("p", "warning", "The text is longer than the model reads, so part of it was left out."));
  const guesses = found.guesses?.map((own) => own.guess);
  const main = found.label ?? (found.labels ?? guesses)?.join(", ") ?? found.value ?? found.answer ?? found.score;
  if (found.abstained) answer.append(element("h2", "", "Not sure enough to answer"));
  else if (main !== undefined) answer.append(element("h2", "text", String(main) || "None"));
  const spans = found.entities ?? found.phrases ?? (found.start == null ? null : [found]);
  if (spans?.length === 0) answer.append(element("p", "", `No ${found.entities ? "entity" : "phrase"} was found.`));
  else if (spans) answer.append(marked(input.context ?? input.text, spans, foundSpan));
  if ("explained" in found && found.words.length) answer.append(explanation(input, found));
  if (found.probabilities) answer.append(probabilities(found.probabilities));
  const json = element("details", "", element("summary", "", "JSON"), element("pre", "", JSON.stringify(found, null, 2)));
  json.open = !answer.children.length;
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

async function post(route, body, signal) {
  const headers = { "Content-Type": "application/json" };
  if (byId("key")) headers.Authorization = `Bearer ${byId("key").value}`;
  const response = await fetch(route, { method: "POST", headers, body: JSON.stringify(body), signal });
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

async function generate(input) {
  const leaving = new AbortController();
  Object.assign(stop, { hidden: false, onclick: () => leaving.abort(new Error("Stopped.")) });
  const response = await post("generate", { ...input, stream: true }, leaving.signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = "", part; !(part = await reader.read()).done; ) {
    const lines = (unread + part.value).split("\n");
    unread = lines.pop();
    if (lines.length) showSamples(input.prompt, JSON.parse(lines.at(-1)));
  }
}

async function ask(form) {
  const fields = [...form.elements].filter((field) => field.name);
  const { route, task, explains } = form.dataset;
  const empty = fields.find((field) => route === "predict" && field.dataset.kind !== "optional text" && !field.value.trim());
  empty?.focus();
  if (empty) throw new Error(`Type the ${empty.name.replace("_", " ")} first.`);
  const input = Object.fromEntries(fields.map((field) => [field.name, valueOf(field)]));
  if (route === "generate") return generate(input);
  const explain = explains !== undefined && fields.map((field) => field.value).join("").length <= EXPLAINED_CHARACTERS;
  const reply = await (await post(route, { inputs: [input], task: task || null, explain })).json();
  showPrediction(input, reply.predictions[0]);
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
