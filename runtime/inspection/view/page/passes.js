// The Passes tab, which shows the IR after each pass.
// A pass's IR is decompressed on demand, and only the lines in or near the viewport are in the document.

const LINE_HEIGHT = 18;
const SPARE_LINES = 40; // The lines that are drawn above the viewport, and again below it.

// The three groups match a type, a string and an op's name.
const TOKENS = /(![\w.]+<[^>]*>|\b(?:memref|vector)<[^>]*>)|("(?:\\.|[^"\\])*")|((?<![%@\w.])[a-z]+\.[a-z_]+)/g;
// Splitting a line on TOKENS gives plain text and then each of the groups, over and over.
const TOKEN_ELEMENTS = [null, "span.type", "span.note", "span.op"];

async function decompressLines(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const text = await new Response(stream).text();
  return text.trimEnd().split("\n");
}

function highlightSyntax(line) {
  return line.split(TOKENS).map((text, index) => {
    const selector = TOKEN_ELEMENTS[index % TOKEN_ELEMENTS.length];
    return text && selector ? make(selector, text) : text;
  });
}

// Passes renumber SSA values, so lines are compared without those names.
const withoutValueNames = (line) => line.replace(/%[\w.$-]+/g, "%");

function passesView(passes) {
  const page = make("");
  const code = Object.assign(make(".code", page), { tabIndex: 0, onscroll: draw });
  let shownPass = 0;
  let lines = [];
  let linesBeforePass = null; // A set, or null for the input, which no pass comes before.
  let currentLine = -1;
  let query = "";
  let selectedCalls = []; // The text by which a line refers to each selected kernel, such as "@relu_1(".

  const isSelected = (line) => selectedCalls.some((call) => line.includes(call));
  const isNew = (line) => linesBeforePass !== null && !linesBeforePass.has(withoutValueNames(line));
  const isMatch = (line) => query !== "" && line.toLowerCase().includes(query);

  // Returns a promise of the IR's lines after a pass. A pass that changed nothing has no text of its own.
  function linesAfter(number) {
    const lastChange = passes.slice(0, number + 1).findLast((pass) => pass.text);
    lastChange.decompressed ??= decompressLines(lastChange.text);
    return lastChange.decompressed;
  }

  function draw() {
    const first = Math.max(0, Math.floor(code.scrollTop / LINE_HEIGHT) - SPARE_LINES);
    const count = Math.ceil(code.clientHeight / LINE_HEIGHT) + 2 * SPARE_LINES;
    const rows = lines.slice(first, first + count).map((line, index) => {
      const row = make("p", highlightSyntax(line));
      row.dataset.number = first + index + 1;
      row.classList.toggle("new", isNew(line));
      row.classList.toggle("chosen", isSelected(line));
      row.classList.toggle("match", isMatch(line));
      row.classList.toggle("current", first + index === currentLine);
      return row;
    });
    setStyle(page, { height: `${lines.length * LINE_HEIGHT}px`, paddingTop: `${first * LINE_HEIGHT}px` });
    page.replaceChildren(...rows);
  }

  function scrollToLine(index) {
    code.scrollTop = index * LINE_HEIGHT - code.clientHeight / 4;
    draw();
  }

  // Highlights a line and scrolls to it. With -1, it only clears the highlight.
  function setCurrentLine(index) {
    currentLine = index;
    draw();
    if (index >= 0) scrollToLine(index);
  }

  // Shows the IR after a pass, at the selected kernel, or else at the first line that the pass changed.
  async function showPass(number) {
    shownPass = number;
    code.ariaBusy = true;
    const [after, before] = await Promise.all([linesAfter(number), number > 0 ? linesAfter(number - 1) : null]);
    if (shownPass !== number) return; // Another pass was chosen in the meantime.
    code.ariaBusy = false;
    lines = after;
    linesBeforePass = before && new Set(before.map(withoutValueNames));
    buttons.forEach((each, index) => each.classList.toggle("chosen", index === number));
    search();
    setCurrentLine(lines.findLastIndex(isSelected));
    if (currentLine < 0) scrollToLine(lines.findIndex(isNew));
  }

  const buttons = passes.map((pass, number) => {
    const size = make("span.faint", pass.text ? pluralize(pass.lines, "line") : "no change");
    return button(pass.text ? "" : ".idle", () => showPass(number), pass.name, size);
  });
  const planArena = passes.findIndex((pass) => pass.name === "plan-arena");
  const legend = make(
    "footer",
    "The margin marks lines that the pass made or changed.",
    planArena >= 0 && " After plan-arena, the IR also holds the profiler's timers.",
  );
  new ResizeObserver(draw).observe(code);
  return {
    element: make("section", make(".passes", make("menu", buttons), code), legend),
    items: [],
    reveal(numbers) {
      const launched = numbers.map((number) => kernels[number]).filter((kernel) => kernel.code);
      selectedCalls = launched.map((kernel) => `@${kernel.code}(`);
      // Kernels have their final names only once they are outlined and merged, which precedes plan-arena.
      showPass(selectedCalls.length ? Math.max(shownPass, planArena) : shownPass);
    },
    find(text) {
      query = text;
      setCurrentLine(-1);
      return lines.flatMap((line, index) => (isMatch(line) ? [() => setCurrentLine(index)] : []));
    },
  };
}
