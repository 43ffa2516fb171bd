// Applies a list's filters at once, and counts a table's ticked rows. Both also work without this script.

const TYPING_PAUSE_MS = 250;

function filterAtOnce(form, results) {
  let timer, pending;

  async function apply() {
    const given = [...new FormData(form)].filter(([, value]) => value);
    const address = `${location.pathname}?${new URLSearchParams(given)}`;
    const { signal } = (pending = new AbortController());
    try {
      const response = await fetch(address, { signal });
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      results.replaceChildren(...page.querySelector("[data-results]").childNodes);
      if (results.dataset.live) results.dataset.live = address;
      document.title = page.title;
      results.dispatchEvent(new Event("filtered")); // inbox.js keeps the new results up to date.
      history.replaceState(null, "", address); // Going back to the list then keeps its filters.
    } catch {
      if (!signal.aborted) location.assign(address); // That page says what is wrong.
    }
  }

  form.addEventListener("input", ({ target }) => {
    clearTimeout(timer);
    pending?.abort();
    timer = setTimeout(apply, target.type === "search" ? TYPING_PAUSE_MS : 0);
  });
}

// Amounts are added as whole numbers of their smallest unit, because floats would round them.
function addDecimals(amounts) {
  const parts = amounts.map((amount) => amount.split("."));
  const scale = Math.max(...parts.map(([, fraction = ""]) => fraction.length));
  const sum = parts.reduce((total, [whole, fraction = ""]) => total + BigInt(whole + fraction.padEnd(scale, "0")), 0n);
  const [size, unit] = [sum < 0n ? -sum : sum, 10n ** BigInt(scale)];
  const fraction = scale ? `.${String(size % unit).padStart(scale, "0")}` : "";
  return `${sum < 0n ? "-" : ""}${(size / unit).toLocaleString("en-US")}${fraction}`;
}

function countTicks(form) {
  const boxes = [...form.querySelectorAll("[name=row]")];
  const status = form.querySelector("[data-ticked]");

  function show() {
    const ticked = boxes.filter((box) => box.checked);
    const amounts = {};
    for (const { dataset } of ticked) if (dataset.amount) (amounts[` ${dataset.currency}`] ??= []).push(dataset.amount);
    const sums = Object.entries(amounts).map(([currency, each]) => addDecimals(each) + currency.trimEnd());
    const sum = sums.length ? `, with ${status.dataset.ticked} adding up to ${sums.join(" and ")}` : "";
    status.textContent = `${ticked.length} of ${boxes.length} ticked${sum}`;
    for (const count of form.querySelectorAll("[data-count]")) {
      count.textContent = ticked.length;
      count.closest("button").disabled = !ticked.length;
    }
  }

  for (const link of form.querySelectorAll("[data-tick]")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      for (const box of boxes) box.checked = link.dataset.tick === "all";
      show();
    });
  }
  // A second press is ignored, or the server would refuse every row as a repeated answer.
  let isSent = false;
  form.addEventListener("submit", (event) => {
    if (isSent) event.preventDefault();
    isSent = true;
    status.textContent = "Sending…";
  });
  form.addEventListener("change", show);
  addEventListener("pageshow", () => {
    isSent = false;
    show();
  });
  show();
}

const filters = document.querySelector("form.filters");
const results = document.querySelector("[data-results]");
const table = document.querySelector("form[data-rows]");
if (filters && results) filterAtOnce(filters, results);
if (table) countTicks(table);
// Reloading the result of a table then opens the table, and does not send its decisions again.
if (document.querySelector("div[data-posted]")) history.replaceState(null, "", location.href);
