"""Formatting a profile as text: a table of kernels, a table of energy, and some notes."""

import os
import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace

from ngraph.runtime.inspection.profile.report import ENERGY_CAVEAT, KernelProfile, Profile, flops_per_joule
from ngraph.support.tables import format_table, terminal_width
from ngraph.support.units import format_si

_SOURCES_WIDTH = 90
"""The number of characters after which a kernel's further sources are only counted."""
_LEAST_SOURCES_WIDTH = 16
"""The room for sources, below which columns of figures are left out."""
_NOTES_WIDTH = 110


def format_profile(profile: Profile) -> str:
    notes = [textwrap.fill(note, min(_NOTES_WIDTH, terminal_width())) for note in _notes(profile)]
    return "\n".join([_kernel_table(profile), "", _energy_table(profile), "", *notes])


def escape_unprintable(text: str) -> str:
    """Return text with its control characters and lone surrogates written as Python's escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def short_source(source: str) -> str:
    """Shorten an op's source for display: a node or a layer loses its file, and a line its folder."""
    node = re.fullmatch(r"(?s).*?: (?:node|layer) (.*)", source)
    return escape_unprintable(node[1] if node else os.path.basename(source))


def _sources_cell(kernel: KernelProfile) -> str:
    sources = [short_source(source) for source in kernel.sources]
    shown: list[str] = []
    width = 0
    for source in sources:
        width += len(source)
        if shown and width > _SOURCES_WIDTH:
            return f"{', '.join(shown)} and {len(sources) - len(shown)} more"
        shown.append(source)
    return ", ".join(shown)


def _repeated_layers(kernels: Sequence[KernelProfile]) -> list[list[KernelProfile]]:
    """Group the kernels that do the same work on tensors of the same sizes, slowest group first."""
    groups: dict[object, list[KernelProfile]] = {}
    for kernel in kernels:
        kind = kernel.name.rpartition("_")[0]
        groups.setdefault((kind, kernel.launches, kernel.flops, kernel.bytes), []).append(kernel)
    return sorted(groups.values(), key=lambda group: -sum(kernel.seconds for kernel in group))


def _figures(kernels: Sequence[KernelProfile], profile: Profile) -> dict[str, str]:
    """Return the totals of some kernels, by the headings of their columns."""
    part = replace(profile, kernels=list(kernels))
    return {
        "Runs": str(sum(kernel.launches for kernel in kernels)),
        "Time": format_si(part.seconds, "s"),
        "Share": f"{part.seconds / (profile.seconds or 1):.1%}",
        "Ops": format_si(part.flops),
        "Bytes": format_si(part.bytes, "B"),
        **{f"Est. {name}": format_si(estimate.joules, "J") for name, estimate in part.estimates.items()},
        "Ops/J": format_si(flops_per_joule(part.flops, part.joules)),
    }


def _roofline_cell(kernels: Sequence[KernelProfile]) -> str:
    if kernels[0].roofline is None:
        return ""
    least = sum((kernel.roofline or 0) * kernel.seconds for kernel in kernels)
    return f"{least / (sum(kernel.seconds for kernel in kernels) or 1):.0%} {kernels[0].bound}"


def _kernel_table(profile: Profile) -> str:
    """Return a table with a row for each kernel and its repeats, slowest first, and a row of totals."""
    rows = []
    for group in _repeated_layers(profile.kernels):
        name = group[0].name if len(group) == 1 else f"{group[0].name} x{len(group)}"
        last_cells = {"Roofline": _roofline_cell(group), "From": _sources_cell(group[0])}
        rows.append({"Kernel": name} | _figures(group, profile) | last_cells)
    rows.append({"Kernel": "Total"} | _figures(profile.kernels, profile) | {"Roofline": "", "From": ""})

    widths = {heading: max(len(heading), *(len(row[heading]) for row in rows)) + 2 for heading in rows[0]}
    widths["From"] = _LEAST_SOURCES_WIDTH
    energies = [heading for heading in widths if heading.startswith("Est. ")]
    for heading in ("Ops/J", "Bytes", "Ops", *reversed(energies), "Roofline", "Runs"):
        if sum(widths.values()) > terminal_width():
            del widths[heading]
    cells = [list(widths), *([row[heading] for heading in widths] for row in rows)]
    return format_table(cells, figures=range(1, len(widths) - 1), cuts_last=True)


def _energy_table(profile: Profile) -> str:
    """Return a table with a row for each hardware profile, and for any measured energy."""

    def figures(joules: float) -> list[str]:
        return [format_si(joules, "J"), format_si(flops_per_joule(profile.flops, joules))]

    rows = [["Estimate for", "Energy", "Ops/J", "Arithmetic", "Memory, and the bytes that it serves"]]
    for name, estimate in profile.estimates.items():
        levels = "; ".join(
            f"{level}: {format_si(joules, 'J')}, {format_si(estimate.traffic[level], 'B')}"
            for level, joules in estimate.memory_joules.items()
        )
        rows.append([name, *figures(estimate.joules), format_si(estimate.arithmetic_joules, "J"), levels])
    for meter, joules in profile.measured_joules.items():
        rows.append([f"({meter}, measured)", *figures(joules), "", "All that the device used during a call"])
    return format_table(rows, figures={1, 2, 3})


def _notes(profile: Profile) -> list[str]:
    machine = profile.device
    if profile.device == "cpu":
        machine += f" with {profile.threads} threads" if profile.threads > 1 else " with 1 thread"
    roofline = profile.roofline
    bandwidths = list(roofline.bytes_per_second.values())
    return [
        f"A whole call takes {format_si(profile.call_seconds, 's')} on {machine}, as the median "
        f"of {profile.calls}. The measured roofline is {format_si(roofline.flops_per_second, 'op/s')}, "
        f"and from {format_si(bandwidths[0], 'B/s')} in cache to {format_si(bandwidths[-1], 'B/s')}.",
        ENERGY_CAVEAT,
        *(f"{name}: {source}." for name, source in profile.hardware.items() if source),
    ]
