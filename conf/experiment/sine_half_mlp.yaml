# @package _global_
defaults:
  - mnist_sine
  - override /method: [deep_ensemble, large_init_ensemble, sine_ensemble]

name: sine_half_mlp
paper: sine_fully_connected
dataset:
  held_out: [5, 6, 7, 8, 9]
  outliers: []
