// The tabs, the search, and the choice that all the views share.

const interpreted = () => message("The reference device runs the graph op by op, with no kernels and no memory plan.");
const makers = {
  Graph: () => diagramView(content.graph, "Thick lines join what one kernel computes. Views, constants and weights are folded into their users."),
  Fusion: () => content.fusion
    ? diagramView(content.fusion, "Each box is a kernel: what is fused into it, the layout that it writes, and a bar for its time.")
    : interpreted(),
  Memory: () => (content.memory ? memoryView(content.memory) : interpreted()),
  Passes: () => passesView(content.passes),
  Profile: () => (profile ? profileView() : message("There is no profile.", ...content.failure)),
};
const [nav, main, aside, searchBox, found] = ["nav", "main", "aside", "#search", "#found"].map((x) => document.querySelector(x));
const views = {};
let [tab, choice, matches, position] = [null, null, [], -1];

function bringIntoSight(element) {
  const [box, port] = [element, main].map((each) => each.getBoundingClientRect());
  if (box.top < port.top + 30 || box.bottom > port.bottom - 40 || box.left < port.left || box.right > port.right)
    element.scrollIntoView({ block: "center", inline: element.matches("tr") ? "start" : "center" });
}

// `wanted` is an item, or only {kernels}, or null. Other views show the items that share a kernel with it.
function choose(wanted) {
  const view = views[tab];
  const numbers = wanted?.kernels ?? [];
  const isOwn = view.items.includes(wanted);
  const isRelated = (item) => !(isOwn && wanted.isAlone && item.isAlone) && item.kernels.some((n) => numbers.includes(n));
  const chosen = view.items.filter((item) => item === wanted || isRelated(item));
  choice = wanted;
  for (const item of view.items) item.element.classList.remove("chosen");
  for (const item of chosen) item.element.classList.add("chosen");
  view.mark?.(isOwn ? [wanted] : chosen);
  view.reveal?.(numbers);
  if (chosen.length) bringIntoSight((isOwn ? wanted : chosen[0]).element);
  const described = wanted && (wanted.describe?.() ?? describeKernel(kernels[numbers[0]]));
  const back = wanted && make(".links", button("", () => choose(null), "← Whole program"));
  aside.hidden = !wanted && tab === "Passes"; // IR needs the room.
  aside.replaceChildren(make("", back, described ?? describeProgram()));
}

function search() {
  const view = views[tab];
  const query = searchBox.value.toLowerCase();
  const isMatch = (item) => item.element.classList.toggle("match", query !== "" && item.text.toLowerCase().includes(query));
  matches = view.find?.(query) ?? view.items.filter(isMatch).map((item) => () => choose(item));
  position = -1;
  found.textContent = query && `${matches.length} found`;
}

function step(by) {
  if (!matches.length) return;
  position = (Math.max(position, by < 0 ? 0 : -1) + by + matches.length) % matches.length;
  found.textContent = `${position + 1} of ${matches.length}`;
  matches[position]();
}

function openTab(name) {
  tab = Object.hasOwn(makers, name) ? name : "Graph";
  for (const each of nav.children) each.ariaSelected = each.textContent === tab;
  for (const [other, view] of Object.entries(views)) view.element.hidden = other !== tab;
  if (!views[tab]) {
    const view = (views[tab] = makers[tab]());
    main.append(view.element);
    for (const item of view.items) item.element.onclick = () => choose(item);
    view.open?.();
  }
  search();
  choose(choice);
}

document.title = `${content.title} · ngraph`;
document.querySelector("h1").textContent = content.title;
for (const name of Object.keys(makers))
  nav.append(Object.assign(button("", () => (openTab(name), history.replaceState(null, "", `#${name}`)), name), { role: "tab" }));
searchBox.oninput = () => (search(), step(1));
searchBox.addEventListener("keydown", (event) => event.key === "Enter" && step(event.shiftKey ? -1 : 1));
document.getElementById("theme").onclick = () => {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
};
addEventListener("keydown", (event) => {
  if (event.key === "Escape") choose(null);
  if (event.key === "/" && event.target !== searchBox) {
    event.preventDefault();
    searchBox.select();
  }
});
addEventListener("hashchange", () => openTab(location.hash.slice(1)));
openTab(location.hash.slice(1));
