// The IR after each pass. It is unpacked when it is asked for, and only the lines in sight are in the document.

const LINE_HEIGHT = 18;
const TOKENS = /(![\w.]+<[^>]*>|\b(?:memref|vector)<[^>]*>)|("(?:\\.|[^"\\])*")|((?<![%@\w.])[a-z]+\.[a-z_]+)/g;

async function unpacked(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return (await new Response(stream).text()).trimEnd().split("\n");
}

const coloured = (line) =>
  line.split(TOKENS).map((text, index) => text && [text, make("span.type", text), make("span.note", text), make("span.op", text)][index % 4]);

function passesView(passes) {
  const page = make("");
  const code = Object.assign(make(".code", page), { tabIndex: 0, onscroll: draw });
  const unnamed = (line) => line.replace(/%[\w.$-]+/g, "%");
  const changedBy = (number) => passes.slice(0, number + 1).findLast((pass) => pass.text);
  const linesAfter = (number) => (changedBy(number).unpacked ??= unpacked(changedBy(number).text));
  let [shown, lines, old, query, calls, current] = [0, [], null, "", [], -1];

  const isChosen = (line) => calls.some((call) => line.includes(call));
  const isNew = (line) => old !== null && !old.has(unnamed(line));
  const isMatch = (line) => query !== "" && line.toLowerCase().includes(query);

  function draw() {
    const first = Math.max(0, Math.floor(code.scrollTop / LINE_HEIGHT) - 40);
    const rows = lines.slice(first, first + 80 + Math.ceil(code.clientHeight / LINE_HEIGHT)).map((line, index) => {
      const row = make("p", coloured(line));
      row.dataset.number = first + index + 1;
      row.classList.toggle("new", isNew(line));
      row.classList.toggle("chosen", isChosen(line));
      row.classList.toggle("match", isMatch(line));
      row.classList.toggle("current", first + index === current);
      return row;
    });
    styled(page, { height: `${lines.length * LINE_HEIGHT}px`, paddingTop: `${first * LINE_HEIGHT}px` }).replaceChildren(...rows);
  }

  function scrollTo(index) {
    code.scrollTop = index * LINE_HEIGHT - code.clientHeight / 4;
    draw();
  }

  function goTo(index) {
    current = index;
    draw();
    if (index >= 0) scrollTo(index);
  }

  async function show(number) {
    shown = number;
    code.ariaBusy = true;
    const [after, before] = await Promise.all([linesAfter(number), number > 0 && linesAfter(number - 1)]);
    if (shown !== number) return;
    code.ariaBusy = false;
    [lines, old] = [after, before ? new Set(before.map(unnamed)) : null];
    buttons.forEach((each, index) => each.classList.toggle("chosen", index === number));
    search();
    goTo(lines.findLastIndex(isChosen));
    if (current < 0) scrollTo(lines.findIndex(isNew));
  }

  const buttons = passes.map((pass, number) => {
    const size = make("span.faint", pass.text ? counted(pass.lines, "line") : "no change");
    return button(pass.text ? "" : ".idle", () => show(number), pass.name, size);
  });
  const planned = passes.findIndex((pass) => pass.name === "plan-arena");
  const legend = make("footer", "The margin marks lines that the pass made or changed.", planned >= 0 && " After plan-arena, the IR also holds the profiler's timers.");
  new ResizeObserver(draw).observe(code);
  return {
    element: make("section", make(".passes", make("menu", buttons), code), legend),
    items: [],
    // Identical kernels share their code, which has its name only once it is outlined.
    reveal(numbers) {
      calls = numbers.filter((number) => kernels[number].code).map((number) => `@${kernels[number].code}(`);
      show(calls.length ? Math.max(shown, planned) : shown);
    },
    find(text) {
      query = text;
      goTo(-1);
      return lines.flatMap((line, index) => (isMatch(line) ? [() => goTo(index)] : []));
    },
  };
}
