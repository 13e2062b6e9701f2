// The Profile tab, and the side panel's descriptions of a kernel and of the whole program.
// A `cost` is a kernel's entry in the profile, or else the profile itself, which has the totals.

const SLOWEST_KERNELS_LISTED = 10;

const shareOfTime = (cost) => `${((100 * cost.seconds) / (profile.seconds || 1)).toFixed(1)}%`;

// Returns text such as "85% compute". The totals and a kernel on tensor cores have no roofline.
function rooflineText(cost) {
  if (!cost.bound || cost.roofline === null) return "";
  return `${Math.round(100 * cost.roofline)}% ${cost.bound}`;
}

// Returns the table's columns. Each has a `value` to sort by and a `text` to show, which are functions of
// (cost, kernel). The row of totals has no kernel.
function profileColumns() {
  const figure = (title, value, unit) => ({ title, value, text: (cost) => amount(value(cost), unit) });
  const energyColumn = (name) => figure(`Est. energy, ${name}`, (cost) => cost.estimates[name].joules, "J");
  const totalLaunches = sum(profile.kernels.map((cost) => cost.launches));
  return [
    { title: "Kernel", value: (_, kernel) => -kernel.number, text: (_, kernel) => kernel?.name ?? "Total" },
    { title: "Runs", value: (cost) => cost.launches, text: (cost) => String(cost.launches ?? totalLaunches) },
    figure("Time", (cost) => cost.seconds, "s"),
    { title: "Share", value: (cost) => cost.seconds, text: shareOfTime },
    figure("Ops", (cost) => cost.flops),
    figure("Bytes", (cost) => cost.bytes, "B"),
    ...Object.keys(profile.hardware).map(energyColumn),
    figure("Est. ops/J", (cost) => cost.flops_per_joule),
    { title: "Roofline", value: (cost) => cost.roofline ?? -1, text: rooflineText },
    { title: "From", value: (_, kernel) => kernel.from, text: (_, kernel) => kernel?.from },
  ];
}

// Orders two numbers, or two strings.
function compare(a, b) {
  if (a === b) return 0;
  return a < b ? -1 : 1;
}

function profileView() {
  const columns = profileColumns();
  const makeRow = (cost, kernel) => make("tr", columns.map((column) => make("td", column.text(cost, kernel))));
  const items = slowestFirst.map((kernel) => {
    const element = makeRow(kernel.cost, kernel);
    addTimeBar(element.firstChild, kernel);
    return { element, kernel, kernels: [kernel.number], text: kernelSearchText(kernel) };
  });
  const body = make("tbody");
  const headings = columns.map((column, index) => make("th", button("", () => sortBy(index), column.title)));

  // Sorts the rows by a column: in descending order, unless they already are.
  function sortBy(index) {
    const isAscending = headings[index].ariaSort === "descending";
    for (const heading of headings) heading.ariaSort = null;
    headings[index].ariaSort = isAscending ? "ascending" : "descending";
    const key = ({ kernel }) => columns[index].value(kernel.cost, kernel);
    items.sort((a, b) => (isAscending ? compare(key(a), key(b)) : compare(key(b), key(a))));
    for (const item of items) body.append(item.element);
  }

  sortBy(columns.findIndex((column) => column.title === "Time"));
  const table = make("table", make("thead", make("tr", headings)), body, make("tfoot", makeRow(profile)));
  return { element: make("section", make(".tables", table), make("footer", profile.note)), items };
}

// Returns the side panel's section on energy. With `showsSources`, it says where the figures come from.
function describeEnergy(cost, showsSources) {
  const rows = Object.entries(cost.estimates).map(([name, estimate]) => [
    make(".pair", make("b", name), make("span", `${amount(estimate.joules, "J")}, ${amount(estimate.flops_per_joule, "op/J")}`)),
    pair("Arithmetic", amount(estimate.arithmetic_joules, "J")),
    Object.entries(estimate.memory_joules).map(([level, joules]) => pair(`Memory, ${level}`, amount(joules, "J"))),
    showsSources && make("p.faint", profile.hardware[name]),
  ]);
  return panelSection("Energy, as an estimate", rows);
}

function describeKernel(kernel) {
  const { cost } = kernel;
  const sharesCode = kernel.code && kernel.code !== kernel.name;
  return [
    make("h2", kernel.name),
    cost && [
      pair("Time", `${amount(cost.seconds, "s")}, ${shareOfTime(cost)}`),
      cost.launches !== 1 && pair("Runs", String(cost.launches)),
      pair("Operations", amount(cost.flops)),
      cost.executed_flops !== cost.flops && pair("As carried out", amount(cost.executed_flops)),
      pair("Bytes", amount(cost.bytes, "B")),
      cost.roofline != null && pair("Roofline", rooflineText(cost)),
    ],
    paragraphs("From", kernel.sources),
    paragraphs("Fused ops", kernel.ops.length ? [kernel.ops.join(", ")] : []),
    panelSection("Writes", kernel.results.map((type) => make("p.type", type))),
    paragraphs("Shares the code of", sharesCode ? [kernel.code] : []),
    cost && describeEnergy(cost, false),
  ];
}

function describeProgram() {
  const { device, isRandom, memory, failure, lengths } = content;
  return [
    make("h2", content.title),
    pair("Device", profile && device === "cpu" ? `cpu, ${pluralize(profile.threads, "thread")}` : device),
    profile && [
      isRandom && pair("Inputs", "random"),
      pair(`A call, as the median of ${profile.calls}`, amount(profile.call_seconds, "s")),
      pair("Operations", amount(profile.flops)),
    ],
    memory && [
      pair("Kernels", String(kernels.filter((kernel) => kernel.code).length)),
      pair("Arena", amount(sum(memory.arenas.map((arena) => arena.bytes)), "B")),
      pair("Most that is live", amount(peakBytes(memory), "B")),
    ],
    paragraphs("Why there is no profile", failure ?? []),
    panelSection("Dynamic dimensions", Object.entries(lengths).map(([name, length]) => pair(name, String(length)))),
    panelSection("Slowest kernels", slowestFirst.slice(0, SLOWEST_KERNELS_LISTED).map(kernelLink)),
    profile && [
      describeEnergy(profile, true),
      panelSection(
        "Energy, as measured",
        Object.entries(profile.measured_joules).map(([meter, joules]) => pair(meter, amount(joules, "J"))),
      ),
    ],
  ];
}
