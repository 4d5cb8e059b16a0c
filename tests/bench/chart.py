"""The table and the chart of the engine's speed, for docs/performance.md."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from support import Figures


def table(files: Sequence[Figures]) -> str:
    lines = [
        "| File | Workload | Sconce | llama.cpp | ik_llama.cpp | × llama.cpp | Target | Of the limit |",
        "| --- | --- | ---: | ---: | ---: | ---: | ---: | --- |",
    ]
    for file in files:
        for row in file["rows"]:
            ratio = row["sconce"] / row["llama"]
            cells = [
                file["file"],
                f"`{row['workload']}`",
                *(f"{row[side]:.1f}" if side in row else "" for side in ("sconce", "llama", "ik")),
                f"{ratio:.2f}",
                f"{row['target']}" if ratio >= row["target"] else f"**{row['target']}, missed**",
                f"{row['sconce'] / row['ceiling']:.0%} of {row['bound']}",
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def draw(files: Sequence[Figures], path: Path) -> None:
    rows = [(f"{file['file']}  {row['workload']}", row) for file in files for row in file["rows"]]
    figure = Figure(figsize=(8, 1 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for side, label, colour, shift in [
        ("sconce", "Sconce", "#d9822b", -0.2),
        ("ik", "ik_llama.cpp", "#8da0b3", 0.2),
    ]:
        ratios = {at: row[side] / row["llama"] for at, (_, row) in enumerate(rows) if side in row}
        if ratios:
            places = [at + shift for at in ratios]
            bars = axes.barh(places, list(ratios.values()), 0.38, color=colour, label=label)
            axes.bar_label(bars, fmt="%.2f", padding=-26, fontsize=8, color="white")
    targets = [row["target"] for _, row in rows]
    places = [at - 0.2 for at in range(len(rows))]
    axes.scatter(targets, places, marker="|", s=160, color="black", label="Target", zorder=3)
    axes.axvline(1, color="#555555", linewidth=0.8, linestyle=":")
    axes.set_yticks(range(len(rows)), [name for name, _ in rows], fontsize=9)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlabel("Tokens per second, as a multiple of llama.cpp's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sconce"}):
        figure.savefig(path, metadata={"Date": None})
