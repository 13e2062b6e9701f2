// The profile as a table, and what the side panel says of a kernel and of the whole.

const share = (cost) => `${((100 * cost.seconds) / (profile.seconds || 1)).toFixed(1)}%`;
const roofline = (cost) => (!cost.bound || cost.roofline === null ? "" : `${Math.round(100 * cost.roofline)}% ${cost.bound}`);

function profileView() {
  const figure = (title, value, unit) => ({ title, value, text: (cost) => amount(value(cost), unit) });
  const columns = [
    { title: "Kernel", value: (_, kernel) => -kernel.number, text: (_, kernel) => kernel?.name ?? "Total" },
    { title: "Runs", value: (cost) => cost.launches, text: (cost) => String(cost.launches ?? sum(profile.kernels.map((each) => each.launches))) },
    figure("Time", (cost) => cost.seconds, "s"),
    { title: "Share", value: (cost) => cost.seconds, text: share },
    figure("Ops", (cost) => cost.flops),
    figure("Bytes", (cost) => cost.bytes, "B"),
    ...Object.keys(profile.hardware).map((name) => figure(`Est. energy, ${name}`, (cost) => cost.estimates[name].joules, "J")),
    figure("Est. ops/J", (cost) => cost.flops_per_joule),
    { title: "Roofline", value: (cost) => cost.roofline ?? -1, text: roofline },
    { title: "From", value: (_, kernel) => kernel.from, text: (_, kernel) => kernel?.from },
  ];
  const row = (cost, kernel) => make("tr", columns.map((column) => make("td", column.text(cost, kernel))));
  const items = slowest.map((kernel) => {
    const element = row(kernel.cost, kernel);
    bar(element.firstChild, kernel);
    return { element, kernel, kernels: [kernel.number], text: kernelText(kernel) };
  });
  const body = make("tbody");
  const heads = columns.map((column, index) => make("th", button("", () => sort(index), column.title)));

  function sort(index) {
    const sign = heads[index].ariaSort === "descending" ? 1 : -1;
    const key = ({ kernel }) => columns[index].value(kernel.cost, kernel);
    heads.forEach((head) => (head.ariaSort = null));
    heads[index].ariaSort = sign > 0 ? "ascending" : "descending";
    items.sort((a, b) => sign * ((key(a) > key(b)) - (key(a) < key(b))));
    for (const item of items) body.append(item.element);
  }

  sort(2);
  const table = make("table", make("thead", make("tr", heads)), body, make("tfoot", row(profile)));
  return { element: make("section", make(".tables", table), make("footer", profile.note)), items };
}

function energy(cost, isWhole) {
  const rows = Object.entries(cost.estimates).map(([name, estimate]) => [
    make(".pair", make("b", name), make("span", `${amount(estimate.joules, "J")}, ${amount(estimate.flops_per_joule, "op/J")}`)),
    pair("Arithmetic", amount(estimate.arithmetic_joules, "J")),
    Object.entries(estimate.memory_joules).map(([level, joules]) => pair(`Memory, ${level}`, amount(joules, "J"))),
    isWhole && make("p.faint", profile.hardware[name]),
  ]);
  return part("Energy, as an estimate", rows);
}

function describeKernel(kernel) {
  const { cost } = kernel;
  return [
    make("h2", kernel.name),
    cost && [
      pair("Time", `${amount(cost.seconds, "s")}, ${share(cost)}`),
      cost.launches !== 1 && pair("Runs", String(cost.launches)),
      pair("Operations", amount(cost.flops)),
      cost.executed_flops !== cost.flops && pair("As carried out", amount(cost.executed_flops)),
      pair("Bytes", amount(cost.bytes, "B")),
      cost.roofline != null && pair("Roofline", roofline(cost)),
    ],
    paragraphs("From", kernel.sources),
    paragraphs("Fused ops", kernel.ops.length ? [kernel.ops.join(", ")] : []),
    part("Writes", kernel.results.map((type) => make("p.type", type))),
    paragraphs("Shares the code of", kernel.code && kernel.code !== kernel.name ? [kernel.code] : []),
    cost && energy(cost),
  ];
}

function describeProgram() {
  const { device, isRandom, memory, failure, lengths } = content;
  return [
    make("h2", content.title),
    pair("Device", profile && device === "cpu" ? `cpu, ${counted(profile.threads, "thread")}` : device),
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
    part("Free lengths", Object.entries(lengths).map(([name, length]) => pair(name, String(length)))),
    part("Slowest kernels", slowest.slice(0, 10).map(kernelLink)),
    profile && [
      energy(profile, true),
      part("Energy, as measured", Object.entries(profile.measured_joules).map(([meter, joules]) => pair(meter, amount(joules, "J")))),
    ],
  ];
}
