# About 100,000 steps on StreetHazards, with the short side drawn from 300 to 600.
epochs: 156
batch_size: 8
optimizer: sgd
learning_rate: 0.02
schedule: polynomial
weight_decay: 1.0e-4
precision: auto
tf32: true
augmentation: {flip: true, scale: [0.5556, 1.1111], crop: [400, 712]}
