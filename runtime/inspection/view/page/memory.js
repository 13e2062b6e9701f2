// The Memory tab, which plots each buffer's offset against the kernels for which it is live.
// The arenas are stacked one above another. memory.py provides the data.

const ARENA_GAP = 0.06; // The space between two arenas, as a fraction of all the arenas' bytes.
const OFFSET_TICKS = 8;
const KERNEL_TICKS = 14;
const TIME_BAR_HEIGHT = 17; // The pixels that the slowest kernel's bar rises above the lowest.
const PLOT_MARGINS = 92; // The pixels above and below the plot, together.
const MAX_MEMORY_SCALE = 200;

// Returns about `count` round numbers from 0 up to `limit`, for the labels of an axis.
function ticks(limit, count) {
  const roughStep = Math.max(limit / count, 1);
  const power = 10 ** Math.floor(Math.log10(roughStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= roughStep);
  return Array.from({ length: Math.ceil(limit / step) }, (_, index) => index * step);
}

// Returns the most bytes that are live during any one kernel.
function peakBytes({ arenas }) {
  const liveBytes = kernels.map(() => 0);
  for (const { start, end, bytes } of arenas.flatMap((arena) => arena.buffers))
    for (let step = start; step < end; step++) liveBytes[step] += bytes;
  return liveBytes.reduce((a, b) => Math.max(a, b), 0);
}

// Stretches an element across the kernels from `start` up to, but not including, `end`.
const spanKernels = (element, start, end) =>
  setStyle(element, { left: percent(start / kernels.length), width: percent((end - start) / kernels.length) });

// Returns the item for a buffer. Its element has its horizontal position, but not yet its vertical one.
function bufferItem(buffer, arena) {
  const users = buffer.kernels.map((number) => kernels[number]);
  const name = buffer.name || users[0]?.name || "buffer";
  const element = make(".buffer", make("", name), make(".faint", amount(buffer.bytes, "B")));
  spanKernels(element, buffer.start, buffer.end);
  element.title = `${name}\n${buffer.type}`;
  const describe = () => [
    make("h2", name),
    make("p.type", buffer.type),
    pair("Size", pluralize(buffer.bytes, "byte")),
    pair(`Offset in the ${arena.name}`, buffer.offset.toLocaleString("en")),
    pair("Lives for kernels", `${buffer.start} to ${buffer.end - 1}`),
    panelSection("Written and read by", users.map(kernelLink)),
  ];
  const text = [name, buffer.type, ...users.map((kernel) => kernel.name)].join("\n");
  return { element, kernels: buffer.kernels, isExclusive: true, text, describe };
}

// Returns the item for a kernel on the horizontal axis: a bar for its time, and perhaps its number.
function kernelAxisItem(kernel, isLabelled) {
  const timeBar = setStyle(make("i"), { height: `${1 + TIME_BAR_HEIGHT * fractionOfSlowest(kernel)}px` });
  const label = isLabelled && make("span", String(kernel.number));
  const element = spanKernels(make(".moment", timeBar, label), kernel.number, kernel.number + 1);
  element.title = kernel.name;
  return { element, kernels: [kernel.number], text: "" };
}

function memoryView({ arenas, bodies, lengths }) {
  if (!arenas.length) return messageView("This program needs no memory beyond its inputs and results.");
  const totalBytes = sum(arenas.map((arena) => arena.bytes)) || 1;
  const plottedBytes = totalBytes * (1 + ARENA_GAP * (arenas.length - 1));
  const plot = make(".plot", bodies.map(({ title, start, end }) => spanKernels(make(".span", title), start, end)));
  const items = [];

  let arenaBase = 0;
  for (const arena of arenas) {
    const addAt = (offset, element) => plot.append(setStyle(element, { bottom: percent((arenaBase + offset) / plottedBytes) }));
    for (const offset of ticks(arena.bytes, (OFFSET_TICKS * arena.bytes) / totalBytes))
      addAt(offset, make(".level", make("span", amount(offset, "B"))));
    addAt(arena.bytes, make(".level.top", make("span", `${arena.name}: ${amount(arena.bytes, "B")}`)));
    for (const buffer of arena.buffers) {
      const item = bufferItem(buffer, arena);
      addAt(buffer.offset, item.element);
      setStyle(item.element, { height: percent(buffer.bytes / plottedBytes) });
      items.push(item);
    }
    arenaBase += arena.bytes + ARENA_GAP * totalBytes;
  }

  const labelled = new Set(ticks(kernels.length, KERNEL_TICKS));
  for (const kernel of kernels) {
    const item = kernelAxisItem(kernel, labelled.has(kernel.number));
    plot.append(item.element);
    items.push(item);
  }

  // Zooming stretches the kernels' axis more than the offsets'.
  const resize = (scale, port) => {
    const height = Math.floor(port.offsetHeight * Math.sqrt(scale));
    plot.style.setProperty("--tall", `${height - PLOT_MARGINS}px`);
    return [Math.floor(port.offsetWidth * scale), height];
  };
  const { viewport, controls, zoom } = zoomable(plot, resize, () => 1, MAX_MEMORY_SCALE);
  const dimensions = Object.entries(lengths).map(([name, length]) =>
    length === null ? `${name} is taken as 1` : `${name} = ${length}`,
  );
  const legend = make(
    "footer",
    "Up: the offset in memory. Across: the kernels in order, with a bar for each one's time. ",
    "Inputs, results, weights and variables lie elsewhere.",
    dimensions.length > 0 && ` Here ${dimensions.join(", ")}.`,
  );
  return { element: make("section", viewport, controls, legend), items, open: () => zoom(1) };
}
