epochs: 10
learning_rate: 2.0e-3
