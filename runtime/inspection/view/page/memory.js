// The memory plan: offset against time, with the arenas one above another.

const ARENA_GAP = 0.06;

// About `count` round numbers from 0 up to `limit`.
function ticks(limit, count) {
  const rough = Math.max(limit / count, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  return Array.from({ length: Math.ceil(limit / step) }, (_, index) => index * step);
}

function peakBytes({ arenas }) {
  const live = kernels.map(() => 0);
  for (const { start, end, bytes } of arenas.flatMap((arena) => arena.buffers))
    for (let step = start; step < end; step++) live[step] += bytes;
  return live.reduce((a, b) => Math.max(a, b), 0);
}

function memoryView({ arenas, bodies, lengths }) {
  if (!arenas.length) return message("This program needs no memory beyond its inputs and results.");
  const total = sum(arenas.map((arena) => arena.bytes)) || 1;
  const whole = total * (1 + ARENA_GAP * (arenas.length - 1));
  const during = (element, start, end) =>
    styled(element, { left: percent(start / kernels.length), width: percent((end - start) / kernels.length) });
  const plot = make(".plot", bodies.map(({ title, start, end }) => during(make(".span", title), start, end)));
  const items = [];

  let base = 0;
  for (const arena of arenas) {
    const at = (element, offset) => plot.appendChild(styled(element, { bottom: percent((base + offset) / whole) }));
    for (const offset of ticks(arena.bytes, (8 * arena.bytes) / total)) at(make(".level", make("span", amount(offset, "B"))), offset);
    at(make(".level.top", make("span", `${arena.name}: ${amount(arena.bytes, "B")}`)), arena.bytes);
    for (const buffer of arena.buffers) {
      const name = buffer.name || kernels[buffer.kernels[0]]?.name || "buffer";
      const element = during(make(".buffer", make("", name), make(".faint", amount(buffer.bytes, "B"))), buffer.start, buffer.end);
      styled(at(element, buffer.offset), { height: percent(buffer.bytes / whole) }).title = `${name}\n${buffer.type}`;
      const users = buffer.kernels.map((number) => kernels[number]);
      const describe = () => [
        make("h2", name),
        make("p.type", buffer.type),
        pair("Size", counted(buffer.bytes, "byte")),
        pair(`Offset in the ${arena.name}`, buffer.offset.toLocaleString("en")),
        pair("Lives for kernels", `${buffer.start} to ${buffer.end - 1}`),
        part("Written and read by", users.map(kernelLink)),
      ];
      const text = [name, buffer.type, ...users.map((kernel) => kernel.name)].join("\n");
      items.push({ element, kernels: buffer.kernels, isAlone: true, text, describe });
    }
    base += arena.bytes + ARENA_GAP * total;
  }

  const numbered = new Set(ticks(kernels.length, 14));
  for (const kernel of kernels) {
    const time = styled(make("i"), { height: `${1 + 17 * ofSlowest(kernel)}px` });
    const label = numbered.has(kernel.number) && make("span", String(kernel.number));
    const element = plot.appendChild(during(make(".moment", time, label), kernel.number, kernel.number + 1));
    element.title = kernel.name;
    items.push({ element, kernels: [kernel.number], text: "" });
  }

  const resize = (scale, port) => {
    const height = Math.floor(port.offsetHeight * Math.sqrt(scale));
    plot.style.setProperty("--tall", `${height - 92}px`);
    return [Math.floor(port.offsetWidth * scale), height];
  };
  const { viewport, controls, zoom } = zoomable(plot, resize, () => 1, 200);
  const sizes = Object.entries(lengths).map(([name, n]) => (n === null ? `${name} is taken as 1` : `${name} = ${n}`));
  const legend = make(
    "footer",
    "Up: the offset in memory. Across: the kernels in order, with a bar for each one's time. ",
    "Inputs, results, weights and variables lie elsewhere.",
    sizes.length > 0 && ` Here ${sizes.join(", ")}.`,
  );
  return { element: make("section", viewport, controls, legend), items, open: () => zoom(1) };
}
