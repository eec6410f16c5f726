# For heads on a trunk.
epochs: null
steps: 300
batch_size: 64
optimizer: adamw
learning_rate: 1.0e-3
weight_decay: 0.05
class_weights: true
