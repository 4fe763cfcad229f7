"""Scores the model on the later days, beside always guessing the commoner weather."""

import os
import sys

import dataset
import joblib

table, model = sys.argv[1:]
features, labels = dataset.load(table, test=True)
accuracy = joblib.load(model).score(features, labels)
baseline = max(labels.count(0), labels.count(1)) / len(labels)
print(f"Accuracy on {len(labels)} later days: {accuracy:.1%}. The best constant guess gets {baseline:.1%}.")
with open(os.environ["TRIMTAB_RESULTS"], "w") as results:
    results.write(f"accuracy={accuracy:.3f}\nbaseline={baseline:.3f}\n")
