epochs: 15
learning_rate: 1.0e-3
