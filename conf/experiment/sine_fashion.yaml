# @package _global_
defaults:
  - mnist_sine
  - override /dataset: fashion_mnist

name: sine_fashion
paper: null
