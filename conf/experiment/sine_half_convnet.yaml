# @package _global_
defaults:
  - sine_half_mlp
  - override /architecture: convnet
  - override /recipe: convnet

name: sine_half_convnet
paper: sine_convolutional
dataset:
  pixels: unit
architecture:
  maps: [8, 16]
init:
  convolutions: 0.01
  sigma: 60
  output: 0.001
