"""Draws accuracy against gamma with a line for each cost, and writes the trials as a table."""

import csv
import sys

import trials
from matplotlib.figure import Figure

picture, table = sys.argv[1:]
ranked = trials.best_first()
with open(table, "w", newline="") as file:
    csv.writer(file).writerows([trials.Trial._fields, *ranked])

figure = Figure(figsize=(6, 4), layout="constrained")
axes = figure.subplots()
for cost in sorted({trial.cost for trial in ranked}, key=float):
    line = sorted((float(trial.gamma), trial.accuracy) for trial in ranked if trial.cost == cost)
    axes.plot(*zip(*line, strict=True), marker="o", label=f"cost {cost}")
best = ranked[0]
axes.plot(float(best.gamma), best.accuracy, "k*", markersize=14, label=f"best: {best.accuracy:.1%}")
axes.set(xscale="log", xlabel="gamma", ylabel="cross-validated accuracy", title="Handwritten digits")
axes.grid(alpha=0.3)
axes.legend()
figure.savefig(picture, dpi=120)
