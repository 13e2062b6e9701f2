// The page's frame: the tabs, the search box, the theme, and the selection that all the views share.

const GRAPH_LEGEND = "Thick lines join what one kernel computes. Views, constants and weights are folded into their users.";
const FUSION_LEGEND = "Each box is a kernel: what is fused into it, the layout that it writes, and a bar for its time.";
const NO_KERNELS = "The reference device runs the graph op by op, with no kernels and no memory plan.";

// The function that builds each tab's view. A view is built when its tab is first opened.
const viewBuilders = {
  Graph: () => diagramView(content.graph, GRAPH_LEGEND),
  Fusion: () => (content.fusion ? diagramView(content.fusion, FUSION_LEGEND) : messageView(NO_KERNELS)),
  Memory: () => (content.memory ? memoryView(content.memory) : messageView(NO_KERNELS)),
  Passes: () => passesView(content.passes),
  Profile: () => (profile ? profileView() : messageView("There is no profile.", ...content.failure)),
};

const nav = document.querySelector("nav");
const main = document.querySelector("main");
const sidePanel = document.querySelector("aside");
const searchBox = document.querySelector("#search");
const matchCounter = document.querySelector("#found");

const views = {};
let currentTab = null;
let selection = null;
let matches = []; // For each match of the search, a function that goes to it.
let currentMatch = -1;

// The pixels at the top and the bottom of a view that a table's heading or the footer may cover.
const COVERED_TOP = 30;
const COVERED_BOTTOM = 40;

function scrollIntoSight(element) {
  const box = element.getBoundingClientRect();
  const port = main.getBoundingClientRect();
  const isWithinHeight = box.top >= port.top + COVERED_TOP && box.bottom <= port.bottom - COVERED_BOTTOM;
  const isWithinWidth = box.left >= port.left && box.right <= port.right;
  if (isWithinHeight && isWithinWidth) return;
  element.scrollIntoView({ block: "center", inline: element.matches("tr") ? "start" : "center" });
}

// Selects an item of any view, or only some kernels as { kernels }, or with null nothing.
// The current view highlights its items that share a kernel with the selection.
function select(target) {
  selection = target;
  const view = views[currentTab];
  const numbers = target?.kernels ?? [];
  const isInView = view.items.includes(target);
  const selectedItems = view.items.filter((item) => {
    if (item === target) return true;
    if (isInView && target.isExclusive && item.isExclusive) return false;
    return item.kernels.some((number) => numbers.includes(number));
  });

  for (const item of view.items) item.element.classList.remove("chosen");
  for (const item of selectedItems) item.element.classList.add("chosen");
  const focusedItems = isInView ? [target] : selectedItems;
  view.mark?.(focusedItems);
  view.reveal?.(numbers);
  if (focusedItems.length) scrollIntoSight(focusedItems[0].element);
  fillSidePanel();
}

function fillSidePanel() {
  sidePanel.hidden = !selection && currentTab === "Passes"; // The IR needs the room.
  if (!selection) {
    sidePanel.replaceChildren(make("", describeProgram()));
    return;
  }
  const backLink = make(".links", button("", () => select(null), "← Whole program"));
  const description = selection.describe?.() ?? describeKernel(kernels[selection.kernels[0]]);
  sidePanel.replaceChildren(make("", backLink, description));
}

// Highlights the items that match a query. Returns, for each, a function that selects it.
function findItems(view, query) {
  const found = [];
  for (const item of view.items) {
    const isMatch = query !== "" && item.text.toLowerCase().includes(query);
    item.element.classList.toggle("match", isMatch);
    if (isMatch) found.push(() => select(item));
  }
  return found;
}

// Searches the current view for the text in the search box.
function search() {
  const view = views[currentTab];
  const query = searchBox.value.toLowerCase();
  matches = view.find ? view.find(query) : findItems(view, query);
  currentMatch = -1;
  matchCounter.textContent = query ? `${matches.length} found` : "";
}

// Goes to the next match if `direction` is 1, or to the previous one if it is -1, wrapping round.
function stepThroughMatches(direction) {
  if (!matches.length) return;
  if (currentMatch < 0) currentMatch = direction > 0 ? 0 : matches.length - 1;
  else currentMatch = (currentMatch + direction + matches.length) % matches.length;
  matchCounter.textContent = `${currentMatch + 1} of ${matches.length}`;
  matches[currentMatch]();
}

function openTab(name) {
  currentTab = Object.hasOwn(viewBuilders, name) ? name : "Graph";
  for (const tabButton of nav.children) tabButton.ariaSelected = tabButton.textContent === currentTab;
  for (const [tab, view] of Object.entries(views)) view.element.hidden = tab !== currentTab;
  if (!views[currentTab]) {
    const view = viewBuilders[currentTab]();
    views[currentTab] = view;
    main.append(view.element);
    for (const item of view.items) item.element.onclick = () => select(item);
    view.open?.();
  }
  search();
  select(selection);
}

function toggleTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

document.title = `${content.title} · ngraph`;
document.querySelector("h1").textContent = content.title;
document.getElementById("theme").onclick = toggleTheme;
for (const name of Object.keys(viewBuilders)) {
  const onclick = () => {
    openTab(name);
    history.replaceState(null, "", `#${name}`);
  };
  nav.append(Object.assign(button("", onclick, name), { role: "tab" }));
}
searchBox.oninput = () => {
  search();
  stepThroughMatches(1);
};
searchBox.addEventListener("keydown", (event) => {
  if (event.key === "Enter") stepThroughMatches(event.shiftKey ? -1 : 1);
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape") select(null);
  if (event.key === "/" && event.target !== searchBox) {
    event.preventDefault();
    searchBox.select();
  }
});
addEventListener("hashchange", () => openTab(location.hash.slice(1)));
openTab(location.hash.slice(1));
