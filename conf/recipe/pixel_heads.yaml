# For heads on a trunk. A sample is one position of its feature map.
epochs: null
steps: 800
batch_size: 512
optimizer: adamw
learning_rate: 3.0e-3
weight_decay: 0.05
class_weights: true
