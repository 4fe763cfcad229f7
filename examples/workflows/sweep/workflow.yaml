name: sweep
params:
  costs: "[1, 10]"
  gammas: "[0.0001, 0.001, 0.01]"
tasks:
  split:
    run: python split.py build/train.npz build/test.npz
    inputs: []
    outputs: [build/train.npz, build/test.npz]
  train:
    matrix:
      cost: $costs
      gamma: $gammas
    allow_failure: true
    run: python train.py --cost "$cost" --gamma "$gamma" build/train.npz "build/trials/$cost-$gamma.joblib"
    inputs: [build/train.npz]
    outputs: [build/trials/$cost-$gamma.joblib]
  pick:
    run: python pick.py build/trials build/test.npz build/best.joblib
    inputs: [build/trials/*.joblib, build/test.npz]
    outputs: [build/best.joblib]
  plot:
    needs: [train]
    run: python plot.py build/sweep.png build/sweep.csv
    inputs: []
    outputs: [build/sweep.png, build/sweep.csv]
