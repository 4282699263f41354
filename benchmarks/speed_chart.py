"""Draws our speed beside the three fastest peers'."""

from pathlib import Path

import matplotlib.pyplot as plt
from measuring import OURS
from speed_bulk import Speeds

COLOURS = {OURS: "#0b62d6", "fastokens": "#e08a1e", "gigatoken": "#6a9f58", "tokie": "#a87c9f", "tiktoken": "#888888"}
SHOWN = 4


def draw(sections: dict[str, Speeds], path: Path) -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "speed", "font.size": 8}
    figure, axes = plt.subplots(1, len(sections), figsize=(9, 6.5), sharey=True, squeeze=False, layout="constrained")
    for axis, (form, cells) in zip(axes[0], sections.items(), strict=True):
        for place, speeds in enumerate(cells.values()):
            names = sorted(speeds, key=lambda name: (name != OURS, -speeds[name]))[:SHOWN]
            bars = axis.barh(
                [place + (i - (SHOWN - 1) / 2) / (SHOWN + 1) for i in range(len(names))],
                [speeds[name] for name in names],
                height=1 / (SHOWN + 1.3),
                color=[COLOURS.get(name.rstrip("†"), "#bbbbbb") for name in names],
            )
            axis.bar_label(bars, [f"{speeds[name]:.0f} {name}" for name in names], padding=2, fontsize=7)
        axis.set_yticks(range(len(cells)), ["\n".join(cell) for cell in cells])
        axis.set(title=form.title(), xlabel="MB a second on unseen text, one thread († gives wrong ids)")
        axis.margins(x=0.25, y=0.01)
        axis.spines[["top", "right"]].set_visible(False)
    axes[0][0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
