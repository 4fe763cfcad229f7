params:
  degree: 2

tasks:
  measure:
    run: python measure.py build/points.csv
    cache: true
    outputs: [build/points.csv]

  fit:
    run: papermill fit.ipynb build/fit.ipynb -p degree "$degree" --log-output
    inputs: [build/points.csv]
    outputs: [build/fit.ipynb]
