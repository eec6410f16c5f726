# An epoch is 100 steps on all the points.
epochs: 10
batch_size: 20
learning_rate: 1.0e-2
schedule: cosine
