"""Reports the accuracy that the gate compares with its threshold."""

import json
import os
import sys

import dataset
import joblib

accuracy = joblib.load(sys.argv[1]).score(*dataset.load(test=True))
print(f"It reads {accuracy:.1%} of the test digits")
with open(os.environ["TRIMTAB_RESULTS"], "w") as results:
    json.dump({"accuracy": round(accuracy, 4)}, results)
