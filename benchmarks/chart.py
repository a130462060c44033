"""The chart in docs/performance.md."""

from matplotlib import rc_context
from matplotlib.figure import Figure

STORES = ("local disk", "MinIO")
COLOURS = {"common.io backend": "#b0b7c3", "by hand": "#6b7688", "refpass": "#0b7a75"}


def draw(figures, path):
    ratios = {(figure.work, figure.case): figure.value for figure in figures}
    cases = [case for work, case in ratios if work == "Time on MinIO, to by hand"]
    chart = Figure(figsize=(9, 3.8), layout="constrained")
    for store, axes in zip(STORES, chart.subplots(1, 2, sharey=True, sharex=True), strict=True):
        ours = [ratios[f"Time on {store}, to by hand", case] for case in cases]
        theirs = [
            ratios[f"Times faster than common.io, {store}", case] * time for case, time in zip(cases, ours, strict=True)
        ]
        for n, (name, times) in enumerate(zip(COLOURS, [theirs, [1] * len(cases), ours], strict=True)):
            bars = axes.barh(
                [row + 0.27 * (n - 1) for row in range(len(cases))], times, 0.25, color=COLOURS[name], label=name
            )
            axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
        axes.set(
            title=f"On {store}",
            xlabel="time to write and read (by hand = 1)",
            yticks=range(len(cases)),
            yticklabels=cases,
        )
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0.1)
    axes.invert_yaxis()
    axes.legend(loc="lower right", frameon=False)
    with rc_context({"svg.fonttype": "none"}):
        chart.savefig(path, metadata={"Date": None, "Creator": None})
