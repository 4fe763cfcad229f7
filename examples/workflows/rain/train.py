"""Fits a random forest to the earlier days, and logs a curve as the forest grows."""

import argparse
import json
import os

import dataset
import joblib
from sklearn.ensemble import RandomForestClassifier

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--trees", type=int, required=True)
parser.add_argument("table")
parser.add_argument("model")
arguments = parser.parse_args()

features, labels = dataset.load(arguments.table, test=False)
model = RandomForestClassifier(min_samples_leaf=10, random_state=0, warm_start=True)
for trees in (*range(20, arguments.trees, 20), arguments.trees):
    model.set_params(n_estimators=trees).fit(features, labels)
    with open(os.environ.get("TRIMTAB_METRICS", os.devnull), "a") as curves:
        print(json.dumps({"step": trees, "train_accuracy": model.score(features, labels)}), file=curves)
joblib.dump(model, arguments.model)
print(f"Trained {arguments.trees} trees on {len(labels)} days")
