# For a pretrained network that trains as a whole.
epochs: 10
batch_size: 16
optimizer: adamw
learning_rate: 5.0e-4
weight_decay: 0.01
precision: auto
tf32: true
augmentation: {flip: true}
