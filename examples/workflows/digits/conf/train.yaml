defaults:
  - model: mlp
  - _self_

epochs: 20
batch_size: 32
learning_rate: 0.003
seed: 0
