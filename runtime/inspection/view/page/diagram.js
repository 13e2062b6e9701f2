// The Graph and Fusion tabs, which draw a diagram that layout.py has already positioned.

const DIAGRAM_MARGIN = 32;
const MIN_READABLE_SCALE = 0.85;
const MAX_DIAGRAM_SCALE = 3;

const placeAt = (element, [left, top, width, height]) =>
  setStyle(element, { left: `${left}px`, top: `${top}px`, width: `${width}px`, height: `${height}px` });
const makeSvg = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);

// Each of a box's lines is [style, text, aside].
const boxTitle = (box) => box.lines[0].slice(1).join(" ");

// Returns the item for a box. `addEdge` fills in its paths, its producers and its consumers.
function boxItem(box) {
  const rows = box.lines.map(([style, text, aside]) => make(`.${style}`, text, aside && make("span.faint", ` ${aside}`)));
  const element = placeAt(make(`.box.${box.kind}`, rows), box.at);
  element.classList.toggle("gradient", box.isGradient);
  const item = { element, box, kernels: box.kernels, paths: [], producers: [], consumers: [] };

  if (box.kind === "kernel") {
    const kernel = kernels[box.kernels[0]];
    element.append(setStyle(make(".share"), { width: percent(fractionOfSlowest(kernel)) }));
    item.text = kernelSearchText(kernel);
    return item;
  }

  const lineTexts = box.lines.flatMap((line) => line.slice(1));
  const kernelNames = box.kernels.map((number) => kernels[number].name);
  item.text = [...lineTexts, ...Object.values(box.details).flat(), ...kernelNames].join("\n");
  const links = (others) => others.map((other) => button(".pair", () => select(other), boxTitle(other.box)));
  item.describe = () => [
    make("h2", boxTitle(box)),
    panelSection("Computed by", box.kernels.map((number) => kernelLink(kernels[number]))),
    Object.entries(box.details).map(([heading, texts]) => paragraphs(heading, texts)),
    panelSection("Reads", links(item.producers)),
    panelSection("Read by", links(item.consumers)),
  ];
  return item;
}

// Draws an edge between two items. One with no path is a straight line, hidden until an end is selected.
function addEdge(svg, tail, head, { kind, path }) {
  const element = svg.appendChild(makeSvg("path"));
  if (path) {
    element.setAttribute("d", path);
    element.setAttribute("class", kind);
  } else {
    const [tailX, tailY, tailWidth, tailHeight] = tail.box.at;
    const [headX, headY, headWidth] = head.box.at;
    element.setAttribute("d", `M${tailX + tailWidth / 2},${tailY + tailHeight}L${headX + headWidth / 2},${headY}`);
    element.setAttribute("class", "far");
    head.element.classList.add("distant");
  }
  tail.paths.push(element);
  head.paths.push(element);
  tail.consumers.push(head);
  head.producers.push(tail);
}

function diagramView({ width, height, start, boxes, frames, edges }, legend) {
  const items = boxes.map(boxItem);
  const svg = makeSvg("svg");
  for (const edge of edges) addEdge(svg, items[edge.tail], items[edge.head], edge);
  const frameElements = frames.map(({ title, at }) => placeAt(Object.assign(make(".frame", title), { title }), at));
  const stage = make(".stage", frameElements, svg, items.map((item) => item.element));

  const fullWidth = width + 2 * DIAGRAM_MARGIN;
  const fullHeight = height + 2 * DIAGRAM_MARGIN;
  const resize = (scale) => {
    stage.style.transform = `scale(${scale}) translate(${DIAGRAM_MARGIN}px, ${DIAGRAM_MARGIN}px)`;
    return [fullWidth * scale, fullHeight * scale];
  };
  const fitScale = (port) => Math.min(port.offsetWidth / fullWidth, port.offsetHeight / fullHeight);
  const { viewport, controls, zoom } = zoomable(stage, resize, fitScale, MAX_DIAGRAM_SCALE);

  const hasGradients = boxes.some((box) => box.lines.some(([, text]) => text.startsWith("∇")));
  const hasLongEdges = edges.some((edge) => !edge.path);
  const footer = make(
    "footer",
    legend,
    hasGradients && " ∇ marks a gradient.",
    hasLongEdges && " ⇣ marks a long edge, which is drawn when either end is chosen.",
    " Drag to pan; Ctrl and the wheel zoom.",
  );
  return {
    element: make("section", viewport, controls, footer),
    items,
    open() {
      zoom(clamp(viewport.clientWidth / fullWidth, MIN_READABLE_SCALE, 1));
      items[start]?.element.scrollIntoView({ block: "center", inline: "center" });
    },
    mark(selectedItems) {
      for (const path of svg.children) path.classList.remove("chosen");
      for (const item of selectedItems) for (const path of item.paths) path.classList.add("chosen");
    },
  };
}
