const forms = [...document.forms];
const [answer, problem] = ["answer", "problem"].map((id) => document.getElementById(id));

// Strings become text nodes, never markup.
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function valueOf(field) {
  if (field.type === "number") return field.valueAsNumber;
  if (field.dataset.kind === "texts") return field.value.split("\n").filter((line) => line.trim());
  return field.dataset.kind === "numbers" ? JSON.parse(field.value) : field.value;
}

function marked(text, spans) {
  // The offsets count code points.
  const characters = [...text];
  const shown = element("p", "text");
  let at = 0;
  for (const span of spans) {
    shown.append(characters.slice(at, span.start).join(""));
    shown.append(element("mark", "answer", characters.slice(span.start, span.end).join("")));
    shown.append(element("sup", "answer", span.type ?? span.tag ?? ""));
    at = span.end;
  }
  shown.append(characters.slice(at).join(""));
  return shown;
}

function probabilities(byLabel) {
  const likeliest = Object.entries(byLabel).sort((a, b) => b[1] - a[1]);
  const rows = likeliest.slice(0, 10).map(([label, share]) => {
    const bar = element("td", "n bar", share.toFixed(3));
    bar.style.setProperty("--share", share);
    return element("tr", "", element("td", "", label), bar);
  });
  return element("table", "", ...rows);
}

function showPrediction(input, found) {
  const guesses = found.guesses?.map((own) => own.guess);
  const main = found.label ?? (found.labels ?? guesses)?.join(", ") ?? found.value ?? found.answer ?? found.score;
  if (main !== undefined) answer.append(element("h2", "text", String(main) || "None"));
  const spans = found.entities ?? found.phrases ?? (found.start == null ? null : [found]);
  if (spans) answer.append(marked(input.context ?? input.text, spans));
  if (found.probabilities) answer.append(probabilities(found.probabilities));
  const json = element("details", "", element("summary", "", "JSON"), element("pre", "", JSON.stringify(found, null, 2)));
  json.open = !answer.children.length;
  answer.append(json);
}

function showSamples(prompt, samples) {
  samples.forEach((sample, number) => {
    answer.append(element("h3", "", `Sample ${number + 1}`));
    answer.append(element("p", "text sample", element("span", "faint", prompt), sample.text));
  });
}

async function ask(form) {
  const fields = [...form.elements].filter((field) => field.name);
  const input = Object.fromEntries(fields.map((field) => [field.name, valueOf(field)]));
  const { route, task } = form.dataset;
  const body = JSON.stringify(route === "generate" ? input : { inputs: [input], task: task || null });
  const response = await fetch(route, { method: "POST", headers: { "Content-Type": "application/json" }, body });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.error);
  if (route === "generate") showSamples(input.prompt, reply.samples);
  else showPrediction(input, reply.predictions[0]);
}

for (const form of forms) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const button = form.querySelector("button");
    answer.replaceChildren();
    problem.hidden = button.disabled = true;
    await ask(form).catch((error) => Object.assign(problem, { hidden: false, textContent: error.message }));
    button.disabled = false;
  });
}

document.getElementById("task")?.addEventListener("change", (event) => {
  forms.forEach((form) => (form.hidden = form.dataset.task !== event.target.value));
  answer.replaceChildren();
});
