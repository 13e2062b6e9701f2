// The graph and the kernels, as laid out in advance.

const MARGIN = 32;
const LEAST_READABLE = 0.85;

const placed = (element, [left, top, width, height]) =>
  styled(element, { left: `${left}px`, top: `${top}px`, width: `${width}px`, height: `${height}px` });
const vector = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
const boxTitle = (box) => box.lines[0].slice(1).join(" ");

function diagramView({ width, height, start, boxes, frames, edges }, legend) {
  const lines = vector("svg");
  const items = boxes.map((box) => {
    const rows = box.lines.map(([style, text, aside]) => make(`.${style}`, text, aside && make("span.faint", ` ${aside}`)));
    const element = placed(make(`.box.${box.kind}`, rows), box.at);
    element.classList.toggle("gradient", box.isGradient);
    const item = { element, box, kernels: box.kernels, paths: [], reads: [], readers: [] };
    if (box.kind === "kernel") {
      element.append(styled(make(".share"), { width: percent(ofSlowest(kernels[box.kernels[0]])) }));
      return Object.assign(item, { text: kernelText(kernels[box.kernels[0]]) });
    }
    const links = (others) => others.map((other) => button(".pair", () => choose(other), boxTitle(other.box)));
    const names = box.kernels.map((number) => kernels[number].name);
    item.text = [box.lines.flatMap((line) => line.slice(1)), Object.values(box.details), names].flat(2).join("\n");
    item.describe = () => [
      make("h2", boxTitle(box)),
      part("Computed by", box.kernels.map((number) => kernelLink(kernels[number]))),
      Object.entries(box.details).map(([heading, texts]) => paragraphs(heading, texts)),
      part("Reads", links(item.reads)),
      part("Read by", links(item.readers)),
    ];
    return item;
  });

  for (const { tail, head, kind, path } of edges) {
    const element = lines.appendChild(vector("path"));
    const [[x, y, w, h], [toX, toY, toW]] = [boxes[tail].at, boxes[head].at];
    element.setAttribute("d", path ?? `M${x + w / 2},${y + h}L${toX + toW / 2},${toY}`);
    element.setAttribute("class", path ? kind : "far");
    if (!path) items[head].element.classList.add("distant");
    items[tail].paths.push(element);
    items[head].paths.push(element);
    items[tail].readers.push(items[head]);
    items[head].reads.push(items[tail]);
  }

  const around = frames.map((frame) => placed(Object.assign(make(".frame", frame.title), { title: frame.title }), frame.at));
  const stage = make(".stage", around, lines, items.map((item) => item.element));
  const [wide, tall] = [width + 2 * MARGIN, height + 2 * MARGIN];
  const { viewport, controls, zoom } = zoomable(
    stage,
    (scale) => {
      stage.style.transform = `scale(${scale}) translate(${MARGIN}px, ${MARGIN}px)`;
      return [wide * scale, tall * scale];
    },
    (port) => Math.min(port.offsetWidth / wide, port.offsetHeight / tall),
    3,
  );
  const gradients = boxes.some((box) => box.lines.some(([, text]) => text.startsWith("∇"))) && " ∇ marks a gradient.";
  const far = edges.some((edge) => !edge.path) && " ⇣ marks a long edge, which is drawn when either end is chosen.";
  return {
    element: make("section", viewport, controls, make("footer", legend, gradients, far, " Drag to pan; Ctrl and the wheel zoom.")),
    items,
    open() {
      zoom(Math.max(LEAST_READABLE, Math.min(1, viewport.clientWidth / wide)));
      items[start]?.element.scrollIntoView({ block: "center", inline: "center" });
    },
    mark(chosen) {
      for (const path of lines.children) path.classList.remove("chosen");
      for (const item of chosen) for (const path of item.paths) path.classList.add("chosen");
    },
  };
}
