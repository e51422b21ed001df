"""Draw docs/speed.png, the README's chart, from the table of peers in results.json."""

from pathlib import Path

from matplotlib.figure import Figure

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
JOBS = "Skip-gram", "CBOW", "Hierarchical CBOW", "GloVe"
PANELS = {
    "Seconds": ("Seconds (less is better)", "{:.0f}"),
    "Similarity": ("Similarity score", "{:.2f}"),
    "Analogy": ("Analogy score", "{:.2f}"),
}
JAXVEC_COLOR, PEER_COLOR = "#1f6fc5", "#b4b9c0"


def save_chart(results):
    columns, jobs = results["peers"].values()
    rows = {name: [dict(zip(columns, row, strict=True)) for row in job["rows"]] for name, job in jobs.items()}
    draw_chart(rows).savefig(DOCS_DIRECTORY / "speed.png", dpi=150)


def draw_chart(jobs):
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    axes = figure.subplots(1, len(PANELS), sharey=True, width_ratios=[2.6, 1, 1])
    rows = [(job_index, row) for job_index, job in enumerate(JOBS) for row in jobs[job]]
    positions = [position + 0.7 * job_index for position, (job_index, _) in enumerate(rows)]
    colors = [JAXVEC_COLOR if row["Tool"] == "jaxvec" else PEER_COLOR for _, row in rows]
    for ax, (column, (title, label_format)) in zip(axes, PANELS.items(), strict=True):
        bars = ax.barh(positions, [float(row[column]) for _, row in rows], 0.85, color=colors)
        ax.bar_label(bars, fmt=label_format, padding=3, fontsize=9)
        ax.set_title(title, loc="left", fontsize=10, fontweight="bold")
        ax.margins(x=0.3 if column != "Seconds" else 0.08, y=0.01)
        ax.set_xticks([])
        ax.tick_params(left=False, labelsize=9)
        ax.spines[:].set_visible(False)
    axes[0].set_yticks(positions, [row["Tool"] for _, row in rows])
    axes[0].invert_yaxis()
    for position, (_, row) in zip(positions, rows, strict=True):
        coordinate_options = {"xycoords": axes[0].get_yaxis_transform(), "textcoords": "offset points"}
        axes[0].annotate(
            row["Job"], (0, position), (-62, 0), ha="right", va="center", weight="bold", **coordinate_options
        )
    return figure
