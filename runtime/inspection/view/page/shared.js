// The data and the helpers that all the page's views share. document.py joins the scripts into one module.
//
// A view is what one tab shows:
//   element          its <section>
//   items            the things in it that can be selected and searched for
//   open()           optional; called once, when the view is first shown
//   mark(items)      optional; highlights more than the selected items themselves
//   reveal(numbers)  optional; shows the selected kernels, in a view that has no items
//   find(query)      optional; returns, for each match, a function that goes to it
// An item is:
//   element          its HTML element
//   kernels          the numbers of its kernels, by which a selection carries over to other views
//   text             what a search looks in
//   describe()       optional; returns the side panel's contents, which by default are its first kernel's
//   isExclusive      optional; true if selecting it should not select other such items that share a kernel

const content = JSON.parse(document.getElementById("content").textContent);
const { kernels, profile } = content;

// Each kernel gets its number, and as `cost` its entry in the profile, if it ran.
const costsByName = new Map(profile?.kernels.map((cost) => [cost.name, cost]));
kernels.forEach((kernel, number) => Object.assign(kernel, { number, cost: costsByName.get(kernel.name) }));
const slowestFirst = kernels.filter((kernel) => kernel.cost).sort((a, b) => b.cost.seconds - a.cost.seconds);

// Makes an element from a selector such as "span.faint", or ".box" for a div. Falsy children are skipped.
// All HTML elements are made here, so that a string among the children becomes text and never markup.
function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.className = classes.join(" ");
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

function setStyle(element, style) {
  Object.assign(element.style, style);
  return element;
}

const button = (classes, onclick, ...children) => Object.assign(make(`button${classes}`, children), { onclick });
const sum = (values) => values.reduce((a, b) => a + b, 0);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const percent = (fraction) => `${100 * fraction}%`;
const pluralize = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const fractionOfSlowest = (kernel) => (kernel.cost?.seconds ?? 0) / (slowestFirst[0]?.cost.seconds || 1);
const kernelSearchText = (kernel) => [kernel.name, ...kernel.sources, ...kernel.ops, ...kernel.results].join("\n");

// Returns a view that shows only some lines of text.
function messageView(...lines) {
  const text = make(".message", lines.map((line) => make("p", line)));
  return { element: make("section", text), items: [] };
}

const SI_PREFIXES = ["f", "p", "n", "u", "m", "", "k", "M", "G", "T", "P"];

// Formats a value to three figures with an SI prefix, as in "12.3 ms".
function amount(value, unit = "") {
  const rounded = Number(value.toPrecision(3));
  const power = rounded > 0 ? clamp(Math.floor(Math.log10(rounded) / 3), -5, 5) : 0;
  const digits = Number((rounded / 1000 ** power).toPrecision(3));
  return `${digits} ${SI_PREFIXES[power + 5]}${unit}`.trim();
}

// The building blocks of the side panel. A section that would be empty is left out.
const pair = (name, value) => make(".pair", make("span.faint", name), make("span", value));
const panelSection = (heading, children) => (children.length ? [make("h3", heading), children] : []);
const paragraphs = (heading, texts) => panelSection(heading, texts.map((text) => make("p", text)));

// Gives an element a background bar, whose length shows a kernel's time.
function addTimeBar(element, kernel) {
  element.classList.add("bar");
  element.style.setProperty("--share", percent(fractionOfSlowest(kernel)));
  return element;
}

// Returns a button that shows a kernel's name and time, and selects the kernel.
function kernelLink(kernel) {
  const time = make("span.faint", kernel.cost && amount(kernel.cost.seconds, "s"));
  const link = button(".pair", () => select({ kernels: [kernel.number] }), make("span", kernel.name), time);
  return addTimeBar(link, kernel);
}

const DRAG_THRESHOLD = 4; // A press that moves by more pixels than this is a drag, and not a click.
const BUTTON_ZOOM_FACTOR = 1.4;
const MAX_WHEEL_DELTA = 30; // One notch of a mouse wheel would otherwise zoom too far.

// Wraps an element in a viewport that pans and zooms. Returns { viewport, controls, zoom }.
// `resize(scale, viewport)` applies a scale to the element, and returns its new [width, height].
// `fitScale(viewport)` returns the scale at which the whole element fits.
function zoomable(element, resize, fitScale, maxScale) {
  const sheet = make(".sheet", element);
  const viewport = Object.assign(make(".viewport", sheet), { tabIndex: 0 });
  let scale = 1;
  let draggedPixels = 0;

  // Changes the scale, and scrolls so that `anchor`, or else the viewport's centre, stays in place.
  function zoom(wantedScale, anchor) {
    const port = viewport.getBoundingClientRect();
    const { x, y } = anchor ?? { x: port.x + port.width / 2, y: port.y + port.height / 2 };
    const before = sheet.getBoundingClientRect();
    scale = clamp(wantedScale, Math.min(fitScale(viewport), 1), maxScale);
    const [width, height] = resize(scale, viewport);
    setStyle(sheet, { width: `${width}px`, height: `${height}px` });

    const after = sheet.getBoundingClientRect();
    const movedX = after.x + ((x - before.x) / before.width) * after.width;
    const movedY = after.y + ((y - before.y) / before.height) * after.height;
    // These are NaN if the sheet had no size yet.
    viewport.scrollLeft += movedX - x || 0;
    viewport.scrollTop += movedY - y || 0;
  }

  function onWheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const delta = clamp(event.deltaY, -MAX_WHEEL_DELTA, MAX_WHEEL_DELTA);
    zoom(scale * Math.exp(-delta / 100), event);
  }

  viewport.addEventListener("wheel", onWheel, { passive: false });
  viewport.onpointerdown = () => {
    draggedPixels = 0;
  };
  viewport.onpointermove = (event) => {
    if (event.buttons !== 1 || event.pointerType !== "mouse") return;
    draggedPixels += Math.hypot(event.movementX, event.movementY);
    if (draggedPixels > DRAG_THRESHOLD) viewport.setPointerCapture(event.pointerId);
    viewport.scrollBy(-event.movementX, -event.movementY);
  };
  viewport.onclick = (event) => {
    const isOnItem = event.target.closest(".box, .buffer, .moment");
    if (draggedPixels <= DRAG_THRESHOLD && !isOnItem) select(null);
  };
  new ResizeObserver(() => {
    if (viewport.offsetWidth) zoom(scale); // A hidden tab has no width.
  }).observe(viewport);

  const controls = make(
    ".zoom",
    button("", () => zoom(scale / BUTTON_ZOOM_FACTOR), "−"),
    button("", () => zoom(scale * BUTTON_ZOOM_FACTOR), "+"),
    button("", () => zoom(1), "1:1"),
    button("", () => zoom(0), "Fit"),
  );
  return { viewport, controls, zoom };
}
