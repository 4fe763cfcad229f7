params:
  lr: 0.003
  epochs: 10

tasks:
  train:
    run: python train.py --lr "$lr" --epochs "$epochs"
    cache: true
    outputs: [build/model]
