# @package _global_
defaults:
  - override /dataset: cifar10

name: cifar10_ovnni
paper: ovnni_cifar10
