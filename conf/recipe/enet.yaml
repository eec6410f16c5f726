epochs: 300
batch_size: 10
optimizer: adamw
learning_rate: 2.0e-3
schedule: polynomial
weight_decay: 0.02
class_weights: true
precision: auto
tf32: true
augmentation: {flip: true, scale: [0.75, 1.5], jitter: 0.2}
