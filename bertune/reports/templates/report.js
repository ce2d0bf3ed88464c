const rows = [...document.querySelectorAll("#error-rows tr")];
const texts = rows.map((row) => [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase());
document.getElementById("search").addEventListener("input", (event) => {
  const words = event.target.value.toLowerCase().split(/\s+/);
  rows.forEach((row, number) => (row.hidden = !words.every((word) => texts[number].includes(word))));
  document.getElementById("found").textContent = rows.filter((row) => !row.hidden).length;
});
