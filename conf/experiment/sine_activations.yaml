# @package _global_
defaults:
  - mnist_sine
  - override /method: [large_init_ensemble, tanh_ensemble, bump_ensemble, sine_ensemble]

name: sine_activations
paper: null
