"""One trial: scores a support vector machine by cross-validation, and fits it to all the training data."""

import argparse
import json
import os

import joblib
import numpy as np
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cost", type=float, required=True)
parser.add_argument("--gamma", type=float, required=True)
parser.add_argument("data")
parser.add_argument("model")
arguments = parser.parse_args()
if min(arguments.cost, arguments.gamma) <= 0:
    parser.error("cost and gamma must be positive")

data, model = np.load(arguments.data), SVC(C=arguments.cost, gamma=arguments.gamma)
scores = cross_val_score(model, data["images"], data["digits"], cv=3, error_score="raise")
for fold, score in enumerate(scores, 1):
    print(f"Fold {fold}: {score:.1%}")
joblib.dump(model.fit(data["images"], data["digits"]), arguments.model)
with open(os.environ["TRIMTAB_RESULTS"], "w") as results:
    json.dump({"accuracy": round(scores.mean(), 4)}, results)
