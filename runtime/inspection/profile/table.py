"""A profile as text."""

import os
import re
import textwrap
from collections.abc import Sequence

from ngraph.runtime.inspection.profile.report import LEFT_OUT, KernelProfile, Profile, per_joule
from ngraph.support.units import amount

SOURCES_WIDTH = 90


def brief(source: str) -> str:
    """A node without its file, or a line without its folder. Nothing in it can steer a terminal."""
    node = re.fullmatch(r"(?s).*?: (?:node|layer) (.*)", source)
    return "".join(
        c if c.isprintable() else repr(c)[1:-1] for c in (node[1] if node else os.path.basename(source))
    )


def _sources(kernel: KernelProfile) -> str:
    shown, rest = list[str](), list(map(brief, kernel.sources))
    while rest and (not shown or sum(map(len, [*shown, rest[0]])) <= SOURCES_WIDTH):
        shown.append(rest.pop(0))
    return ", ".join(shown) + (f" and {len(rest)} more" if rest else "")


def _columns(rows: Sequence[Sequence[str]], text_from: int) -> list[str]:
    """The first column and the last few are text, and those between are figures."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if 0 < position < text_from else cell.ljust(width)
            for position, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def _kernels(profile: Profile) -> list[str]:
    def figures(of: Profile | KernelProfile) -> list[str]:
        energies = [amount(estimate.joules, "J") for estimate in of.estimates.values()]
        share = f"{of.seconds / (profile.seconds or 1):.1%}"
        return [
            amount(of.seconds, "s"),
            share,
            amount(of.flops),
            amount(of.bytes, "B"),
            *energies,
            amount(per_joule(of.flops, of.joules)),
        ]

    head = [
        "Kernel",
        "Runs",
        "Time",
        "Share",
        "Ops",
        "Bytes",
        *(f"Est. {name}" for name in profile.hardware),
        "Ops/J",
        "Roofline",
    ]
    rows = [[*head, "From"]]
    for kernel in sorted(profile.kernels, key=lambda kernel: -kernel.seconds):
        roofline = "" if kernel.roofline is None else f"{kernel.roofline:.0%} {kernel.bound:7}"
        rows.append([kernel.name, str(kernel.launches), *figures(kernel), roofline, _sources(kernel)])
    rows.append(["Total", str(sum(kernel.launches for kernel in profile.kernels)), *figures(profile), "", ""])
    return _columns(rows, len(head))


def _energy(profile: Profile) -> list[str]:
    rows = [["Estimate for", "Energy", "Ops/J", "Arithmetic", "Memory, and the bytes that it serves"]]
    for name, estimate in profile.estimates.items():
        levels = (
            f"{level}: {amount(joules, 'J')}, {amount(estimate.traffic[level], 'B')}"
            for level, joules in estimate.memory_joules.items()
        )
        rate = amount(per_joule(profile.flops, estimate.joules))
        rows.append(
            [
                name,
                amount(estimate.joules, "J"),
                rate,
                amount(estimate.arithmetic_joules, "J"),
                "; ".join(levels),
            ]
        )
    for meter, joules in profile.measured_joules.items():
        rate = amount(per_joule(profile.flops, joules))
        rows.append(
            [f"({meter}, measured)", amount(joules, "J"), rate, "", "All that the device used during a call"]
        )
    return _columns(rows, 4)


def table(profile: Profile) -> str:
    roofline = profile.roofline
    *_, slowest = rates = list(roofline.bytes_per_second.values())
    threads = (
        f" with {profile.threads} thread{'s' * (profile.threads > 1)}" if profile.device == "cpu" else ""
    )
    notes = [
        f"A whole call takes {amount(profile.call_seconds, 's')} on {profile.device}{threads}, as the median "
        f"of {profile.calls}. The measured roofline is {amount(roofline.flops_per_second, 'op/s')}, and from "
        f"{amount(rates[0], 'B/s')} in cache to {amount(slowest, 'B/s')}.",
        LEFT_OUT,
        *(f"{name}: {source}." for name, source in profile.hardware.items() if source),
    ]
    return "\n".join(
        [*_kernels(profile), "", *_energy(profile), "", *(textwrap.fill(note, 110) for note in notes)]
    )
