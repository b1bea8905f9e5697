"""Draw overview.png from the demo's table: python docs/images/overview.py"""

from pathlib import Path

from matplotlib.figure import Figure

import llmeval
from llmeval.analysis.demo import draw_table, true_accuracy
from llmeval.report import plots

table = draw_table().query("task == 'gsm8k'")
estimates, alone = llmeval.estimate(table), llmeval.estimate(table, method="labeled-only")

figure = Figure((10.5, 3.8))
figure.set_layout_engine("constrained", w_pad=0.15, h_pad=0.1)
left, right = figure.subplots(1, 2)
plots.plot_estimates(estimates, alone, llmeval.diagnose(table), left, percent=True)
for row, truth in enumerate(true_accuracy().loc["gsm8k", estimates["model"]]):
    left.plot([truth, truth], [row - 0.1, row + 0.4], color=plots.INK, linestyle=":", linewidth=1.4)
    left.text(truth, row + 0.35, " truth", va="center", fontsize="small")
left.set_xlabel("Accuracy, with 95% intervals")
left.set_title("200 labels correct a biased judge", loc="left", fontweight="bold", pad=32)
plots.plot_confidence_sequence(llmeval.compare(table, sequential=True), right, percent=True)
right.set_title("Look at any time, and stop when it is clear", loc="left", fontweight="bold", pad=32)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=150)
