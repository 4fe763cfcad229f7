_target_: digits.models.Perceptron
width: 64
