"""Draw every speed-up of a run on one log axis, so that losses show as plainly as wins."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from bench.problem import Record
from bench.report import ROLES, comparisons, speedup

WIN, LOSS = "#2a6fb0", "#d1622b"


def draw(results: Record, file: Path) -> None:
    panels = {
        f"{group.capitalize()}, {when}, beside {ROLES[role]}": {
            name: speedup(job, role, measure) for name, job in jobs.items()
        }
        for (group, role), jobs in comparisons(results).items()
        for when, measure in {"warm": "seconds", "first call": "first_seconds"}.items()
        if when == "warm" or role == "usual"
    }
    ratios = [ratio for panel in panels.values() for ratio in panel.values() if ratio]
    if not ratios:
        raise SystemExit("Nothing to draw: no job was finished by both jaxreg and a peer.")
    heights = [len(panel) for panel in panels.values()]
    figure = Figure(figsize=(8, 0.22 * sum(heights) + 0.45 * len(panels) + 0.6), layout="tight")
    axes = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axis, (title, panel) in zip(axes, panels.items(), strict=True):
        _draw_panel(axis, title, panel)
    hardware = results["hardware"]
    axes[-1].set_xlim(min(*ratios, 1) / 2, max(*ratios, 1) * 2)
    axes[-1].xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes[-1].xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes[-1].xaxis.set_minor_formatter(NullFormatter())
    axes[-1].set_xlabel(
        f"Peer's time / jaxreg's; below 1 jaxreg is slower ({hardware['cpu']}, "
        f"{hardware['cores']} cores)"
    )
    figure.savefig(file, dpi=110)


def _draw_panel(axis: Axes, title: str, ratios: dict[str, float | None]) -> None:
    for row, ratio in enumerate(ratios.values()):
        wins = ratio is None or ratio >= 1
        if ratio is not None:
            axis.barh(row, ratio - 1, left=1, height=0.7, color=WIN if wins else LOSS)
        text = " not compared" if ratio is None else f" {ratio:.3g} "
        axis.text(ratio or 1, row, text, ha="left" if wins else "right", va="center", size=9)
    axis.set_xscale("log")
    axis.axvline(1, color="black", linewidth=0.8)
    axis.set_yticks(range(len(ratios)), list(ratios))
    axis.set_ylim(len(ratios) - 0.5, -0.5)
    axis.set_title(title, loc="left", size=10, weight="bold")
    axis.spines[["top", "right"]].set_visible(False)
