"""Takes the best trial's model, and tests it on digits that no trial saw."""

import json
import os
import shutil
import sys

import joblib
import numpy as np
import trials

models, test, target = sys.argv[1:]
best, data = trials.best_first()[0], np.load(test)
shutil.copyfile(f"{models}/{best.cost}-{best.gamma}.joblib", target)
accuracy = joblib.load(target).score(data["images"], data["digits"])
print(f"Best: cost {best.cost}, gamma {best.gamma}. It reads {accuracy:.1%} of the test digits.")
with open(os.environ["TRIMTAB_RESULTS"], "w") as results:
    json.dump({"cost": best.cost, "gamma": best.gamma, "test_accuracy": round(accuracy, 4)}, results)
