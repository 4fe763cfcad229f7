params: [conf/train.yaml, conf/model/mlp.yaml]

env:
  PYTHONPATH: src

tasks:
  split:
    run: python -m digits.split
    cache: true
    outputs: [build/data.pt]

  train:
    run: python -m digits.train epochs="$epochs" learning_rate="$learning_rate" seed="$seed" model.width="$width"
    inputs: [build/data.pt]
    outputs: [build/train]
    checkpoint: [build/train]

  evaluate:
    run: python -m digits.evaluate
    inputs: [build/data.pt, build/train/model.pt]
