# @package _global_
dataset:
  size: [96, 128]
recipe:
  epochs: 20
  batch_size: 8
  learning_rate: 1.0e-2
  schedule: one_cycle
  augmentation: {flip: true, scale: null, jitter: 0}
