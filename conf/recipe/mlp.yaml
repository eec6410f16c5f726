epochs: 30
batch_size: 64
learning_rate: 3.0e-3
