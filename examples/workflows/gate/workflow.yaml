name: gate
params:
  trees: 100
  threshold: 0.95
  registry: null
tasks:
  train:
    run: python train.py --trees "$trees" build/model.joblib
    inputs: []
    outputs: [build/model.joblib]
  evaluate:
    run: python evaluate.py build/model.joblib
    inputs: [build/model.joblib]
  publish:
    when: ${evaluate.accuracy} > $threshold
    approve: true
    run: cp build/model.joblib build/release.joblib
    inputs: [build/model.joblib]
    outputs:
      - build/release.joblib: $registry/digits.joblib
  report:
    when: ${publish.state} == succeeded or ${publish.state} == skipped
    run: 'echo "Accuracy ${evaluate.accuracy}, threshold $threshold, publishing: ${publish.state}"'
