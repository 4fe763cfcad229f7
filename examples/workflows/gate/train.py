"""Fits a random forest to the training digits."""

import argparse

import dataset
import joblib
from sklearn.ensemble import RandomForestClassifier

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--trees", type=int, required=True)
parser.add_argument("model")
arguments = parser.parse_args()

forest = RandomForestClassifier(arguments.trees, random_state=0)
joblib.dump(forest.fit(*dataset.load(test=False)), arguments.model)
print(f"Trained {arguments.trees} trees")
