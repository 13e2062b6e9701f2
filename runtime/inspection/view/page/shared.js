// What the views share. A view is {element, items, open?}; an item is {element, kernels, text, describe}.

const content = JSON.parse(document.getElementById("content").textContent);
const { kernels, profile } = content;
const measured = new Map(profile?.kernels.map((each) => [each.name, each]));
kernels.forEach((kernel, number) => Object.assign(kernel, { number, cost: measured.get(kernel.name) }));
const slowest = kernels.filter((kernel) => kernel.cost).sort((a, b) => b.cost.seconds - a.cost.seconds);

// The only way in which elements are made. A string among the children becomes text, never markup.
function make(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  element.className = classes.join(" ");
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const styled = (element, style) => (Object.assign(element.style, style), element);
const button = (spec, onclick, ...children) => Object.assign(make(`button${spec}`, children), { onclick });
const sum = (values) => values.reduce((a, b) => a + b, 0);
const percent = (share) => `${100 * share}%`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const ofSlowest = (kernel) => (kernel.cost?.seconds ?? 0) / (slowest[0]?.cost.seconds || 1);
const message = (...lines) => ({ element: make("section", make(".message", lines.map((x) => make("p", x)))), items: [] });

function amount(value, unit = "") {
  const rounded = Number(value.toPrecision(3));
  const power = rounded > 0 ? Math.max(-5, Math.min(5, Math.floor(Math.log10(rounded) / 3))) : 0;
  return `${Number((rounded / 1000 ** power).toPrecision(3))} ${"fpnum kMGTP"[power + 5].trim()}${unit}`.trim();
}

// The parts of the side panel.
const pair = (name, value) => make(".pair", make("span.faint", name), make("span", value));
const part = (heading, children) => (children.length ? [make("h3", heading), children] : []);
const paragraphs = (heading, texts) => part(heading, texts.map((text) => make("p", text)));

function bar(element, kernel) {
  element.classList.add("bar");
  element.style.setProperty("--share", percent(ofSlowest(kernel)));
  return element;
}

function kernelLink(kernel) {
  const time = make("span.faint", kernel.cost && amount(kernel.cost.seconds, "s"));
  return bar(button(".pair", () => choose({ kernels: [kernel.number] }), make("span", kernel.name), time), kernel);
}

const kernelText = (kernel) => [kernel.name, ...kernel.sources, ...kernel.ops, ...kernel.results].join("\n");

// A sheet that is dragged or scrolled. `resize` takes a scale and returns the sheet's size; `fit` gives a scale.
function zoomable(inner, resize, fit, largest) {
  const sheet = make(".sheet", inner);
  const viewport = Object.assign(make(".viewport", sheet), { tabIndex: 0 });
  let scale = 1;
  let dragged = 0;

  function zoom(wanted, at) {
    const port = viewport.getBoundingClientRect();
    const { x, y } = at ?? { x: port.x + port.width / 2, y: port.y + port.height / 2 };
    const before = sheet.getBoundingClientRect();
    scale = Math.min(Math.max(wanted, Math.min(fit(viewport), 1)), largest);
    const [width, height] = resize(scale, viewport);
    const after = styled(sheet, { width: `${width}px`, height: `${height}px` }).getBoundingClientRect();
    viewport.scrollLeft += after.x + ((x - before.x) / before.width) * after.width - x || 0;
    viewport.scrollTop += after.y + ((y - before.y) / before.height) * after.height - y || 0;
  }

  viewport.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(scale * Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 100), event);
  }, { passive: false });
  viewport.onpointerdown = () => (dragged = 0);
  viewport.onpointermove = (event) => {
    if (event.buttons !== 1 || event.pointerType !== "mouse") return;
    dragged += Math.hypot(event.movementX, event.movementY);
    if (dragged > 4) viewport.setPointerCapture(event.pointerId);
    viewport.scrollBy(-event.movementX, -event.movementY);
  };
  viewport.onclick = (event) => dragged > 4 || event.target.closest(".box, .buffer, .moment") || choose(null);
  new ResizeObserver(() => viewport.offsetWidth && zoom(scale)).observe(viewport);
  const controls = make(
    ".zoom",
    button("", () => zoom(scale / 1.4), "−"),
    button("", () => zoom(scale * 1.4), "+"),
    button("", () => zoom(1), "1:1"),
    button("", () => zoom(0), "Fit"),
  );
  return { viewport, controls, zoom };
}
