"""Formatting a profile as text: a table of kernels, a table of energy, and some notes."""

import os
import re
import textwrap
from collections.abc import Sequence

from ngraph.runtime.inspection.profile.report import ENERGY_CAVEAT, KernelProfile, Profile, flops_per_joule
from ngraph.support.units import format_si

_SOURCES_WIDTH = 90
"""The number of characters after which a kernel's further sources are only counted."""
_NOTES_WIDTH = 110


def format_profile(profile: Profile) -> str:
    notes = [textwrap.fill(note, _NOTES_WIDTH) for note in _notes(profile)]
    return "\n".join([*_kernel_table(profile), "", *_energy_table(profile), "", *notes])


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


def _align(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return rows of cells as lines. The first and the last column are text, and the others are figures."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for first, *figures, last in rows:
        padded = [figure.rjust(width) for figure, width in zip(figures, widths[1:-1], strict=True)]
        lines.append("  ".join([first.ljust(widths[0]), *padded, last]).rstrip())
    return lines


def _kernel_table(profile: Profile) -> list[str]:
    """Return the lines of the table with a row for each kernel, slowest first, and a row of totals."""
    total_seconds = profile.seconds or 1

    def figures(row: Profile | KernelProfile) -> list[str]:
        return [
            format_si(row.seconds, "s"),
            f"{row.seconds / total_seconds:.1%}",
            format_si(row.flops),
            format_si(row.bytes, "B"),
            *(format_si(estimate.joules, "J") for estimate in row.estimates.values()),
            format_si(flops_per_joule(row.flops, row.joules)),
        ]

    energy_headings = [f"Est. {name}" for name in profile.hardware]
    rows = [
        ["Kernel", "Runs", "Time", "Share", "Ops", "Bytes", *energy_headings, "Ops/J", "Roofline", "From"]
    ]
    for kernel in sorted(profile.kernels, key=lambda kernel: -kernel.seconds):
        roofline = "" if kernel.roofline is None else f"{kernel.roofline:.0%} {kernel.bound:7}"
        rows.append([kernel.name, str(kernel.launches), *figures(kernel), roofline, _sources_cell(kernel)])
    total_launches = sum(kernel.launches for kernel in profile.kernels)
    rows.append(["Total", str(total_launches), *figures(profile), "", ""])
    return _align(rows)


def _energy_table(profile: Profile) -> list[str]:
    """Return the lines of the table with a row for each hardware profile, and for any measured energy."""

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
    return _align(rows)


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
