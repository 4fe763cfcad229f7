"""Fits a random forest to the earlier days."""

import argparse

import dataset
import joblib
from sklearn.ensemble import RandomForestClassifier

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--trees", type=int, required=True)
parser.add_argument("table")
parser.add_argument("model")
arguments = parser.parse_args()

features, labels = dataset.load(arguments.table, test=False)
model = RandomForestClassifier(arguments.trees, min_samples_leaf=10, random_state=0).fit(features, labels)
joblib.dump(model, arguments.model)
print(f"Trained {arguments.trees} trees on {len(labels)} days")
