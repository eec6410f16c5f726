epochs: 200
batch_size: 128
optimizer: sgd
learning_rate: 0.1
schedule: one_cycle
weight_decay: 5.0e-4
precision: auto
tf32: true
augmentation: {flip: true, shift: 4}
