// The URL fragment holds the page's state: `name=value` for each filter, and at most one element id to show.
// Example: #tool-add_todo&access=write&q=todo
const EXCERPT_CONTEXT_CHARS = 35;
const form = document.getElementById("filters");
const searchInput = document.getElementById("search");
const selects = [...form.querySelectorAll("select")];
const toolList = document.getElementById("list");
const statusText = document.getElementById("status");
const clearButton = document.getElementById("clear");
const printNotice = document.getElementById("print-filter");
const unfilteredStatus = statusText.textContent;
const optionTexts = new Map([...form.querySelectorAll("option")].map((option) => [option, option.text]));
const tools = [...toolList.children].map((element) => ({
  element,
  name: element.querySelector(".name").textContent.toLowerCase(),
  headingText: [...element.querySelectorAll("summary .searchable")].map((child) => child.textContent).join(" ").toLowerCase(),
  conditions: new Set(JSON.parse(element.dataset.conditions)),
}));
let isTyping = false; // consecutive keystrokes share one history entry

// Only `.searchable` elements are indexed, so that the page's static labels do not match a query.
function getSearchText(tool) {
  if (tool.text === undefined) {
    const texts = [...tool.element.querySelectorAll(".searchable")].map((child) => child.textContent);
    tool.text = [tool.element.dataset.keywords, ...texts].join(" · ");
    tool.lowercaseText = tool.text.toLowerCase();
  }
  return tool.lowercaseText;
}

// Show why `tool` matches: the text around the first of `terms` that its heading does not contain.
function updateExcerpt(tool, terms) {
  tool.excerpt?.remove();
  const term = terms.find((term) => !tool.headingText.includes(term));
  if (!term) return;
  const start = getSearchText(tool).indexOf(term);
  if (start < 0) return; // a linked tool that the filters exclude
  const end = start + term.length;
  const mark = Object.assign(document.createElement("mark"), { textContent: tool.text.slice(start, end) });
  const textBefore = tool.text.slice(Math.max(0, start - EXCERPT_CONTEXT_CHARS), start);
  tool.excerpt = Object.assign(document.createElement("span"), { className: "excerpt muted" });
  tool.excerpt.append(`…${textBefore}`, mark, `${tool.text.slice(end, end + EXCERPT_CONTEXT_CHARS)}…`);
  tool.element.querySelector(".heading").append(tool.excerpt);
}

function scoreName(name, terms) {
  return name === terms.join("_") ? terms.length + 1 : terms.filter((term) => name.includes(term)).length;
}

function formatNumber(value) {
  return value.toLocaleString("en");
}

// Return the tools of `candidates` that match every select except `ignoredSelect`.
function filterBySelects(candidates, ignoredSelect) {
  const activeSelects = selects.filter((select) => select.value && select !== ignoredSelect);
  const conditions = activeSelects.map((select) => `${select.name}=${select.value}`);
  return candidates.filter((tool) => conditions.every((condition) => tool.conditions.has(condition)));
}

// Show in each option how many tools it would select, given the other filters.
function updateOptionCounts(select, textMatches) {
  const candidates = filterBySelects(textMatches, select);
  const counts = new Map([[`${select.name}=`, candidates.length]]);
  for (const tool of candidates) {
    for (const condition of tool.conditions) counts.set(condition, (counts.get(condition) ?? 0) + 1);
  }
  for (const option of select.options) {
    option.text = `${optionTexts.get(option)} (${formatNumber(counts.get(`${select.name}=${option.value}`) ?? 0)})`;
  }
}

function updateStatus(matchCount, isLinkedToolAdded) {
  const descriptions = selects
    .filter((select) => select.value)
    .map((select) => `${select.previousElementSibling.textContent}: ${optionTexts.get(select.selectedOptions[0])}`);
  if (searchInput.value.trim()) descriptions.unshift(`Text: “${searchInput.value.trim()}”`);
  const counts = `${formatNumber(matchCount)} of ${formatNumber(tools.length)} ${tools.length === 1 ? "tool" : "tools"}`;
  const status = `${counts}${isLinkedToolAdded ? ", plus the linked tool" : ""}. ${descriptions.join("; ")}.`;
  statusText.textContent = descriptions.length ? status : unfilteredStatus;
  printNotice.textContent = `A filter is active, so the list of tools is incomplete: ${status} The summary covers all tools.`;
  clearButton.hidden = printNotice.hidden = !descriptions.length;
}

// `linkedElement` stays visible even if it is a tool that the filters exclude.
function updateToolList(linkedElement) {
  const terms = searchInput.value.toLowerCase().split(/\s+/).filter(Boolean);
  const textMatches = tools.filter((tool) => terms.every((term) => getSearchText(tool).includes(term)));
  const matches = new Set(filterBySelects(textMatches));
  const shownTools = tools.filter((tool) => matches.has(tool) || tool.element === linkedElement);
  for (const tool of tools) tool.element.hidden = !matches.has(tool) && tool.element !== linkedElement;
  for (const tool of shownTools) updateExcerpt(tool, terms);
  shownTools.sort((left, right) => scoreName(right.name, terms) - scoreName(left.name, terms));
  const currentOrder = [...toolList.children].filter((element) => !element.hidden);
  if (shownTools.some((tool, index) => tool.element !== currentOrder[index])) {
    for (const { element } of shownTools) toolList.append(element);
  }
  for (const select of selects) updateOptionCounts(select, textMatches);
  for (const control of form.elements) control.classList.toggle("active", Boolean(control.value));
  updateStatus(matches.size, shownTools.length > matches.size);
}

function serializeFilters() {
  return new URLSearchParams([...new FormData(form)].filter(([, value]) => value)).toString();
}

// A link can have a value that no tool has. It then selects no tool, instead of being ignored.
function setSelectValue(select, value) {
  if (![...select.options].some((option) => option.value === value)) {
    const option = new Option(value, value);
    optionTexts.set(option, value);
    select.add(option);
  }
  select.value = value;
  if (value) select.parentElement.hidden = false;
}

function scrollToList() {
  scrollTo(0, scrollY + document.getElementById("tools").getBoundingClientRect().top);
}

function revealElement(element) {
  const isDetails = element.tagName === "DETAILS";
  if (isDetails) element.open = true;
  else element.tabIndex = -1;
  (isDetails ? element.querySelector("summary") : element).focus({ preventScroll: true });
  element.scrollIntoView();
}

function applyFragment() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const target = document.getElementById([...parameters].find(([, value]) => !value)?.[0] ?? "");
  isTyping = false;
  searchInput.value = parameters.get("q") ?? "";
  for (const select of selects) setSelectValue(select, parameters.get(select.name) ?? "");
  updateToolList(target);
  history.scrollRestoration = target ? "manual" : "auto"; // a restored position would scroll `target` out of view
  if (target) {
    revealElement(target);
  } else if (serializeFilters()) {
    scrollToList();
    statusText.focus({ preventScroll: true });
  }
}

function applyForm(isKeystroke) {
  const method = isKeystroke && isTyping ? "replaceState" : "pushState";
  isTyping = isKeystroke;
  updateToolList();
  scrollToList();
  history[method](null, "", `#${serializeFilters()}`);
}

form.addEventListener("input", (event) => applyForm(event.target === searchInput));
form.addEventListener("submit", (event) => event.preventDefault());

clearButton.addEventListener("click", () => {
  form.reset();
  applyForm(false);
  statusText.focus({ preventScroll: true });
});

// A link to filters replaces the current ones. A link to an element keeps them.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const filters = link.hash.includes("=") ? "" : serializeFilters();
  const fragment = filters ? `${link.hash}&${filters}` : link.hash;
  if (fragment !== location.hash) history.pushState(null, "", fragment);
  applyFragment();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, [contenteditable]")) {
    event.preventDefault();
    searchInput.focus();
  }
});

addEventListener("hashchange", applyFragment);
form.hidden = false;
applyFragment();
