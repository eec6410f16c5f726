# @package _global_
defaults:
  - mnist_sine

name: sine_abstention
paper: sine_abstention
dataset:
  swap_splits: true
  outliers: []
recipe:
  epochs: 50 # On a seventh of the images.
