# @package _global_
defaults:
  - override /architecture: resnet50
  - override /recipe: cifar
  - override /method: [mcp, ovnni_joint, fast_ovnni] # ovnni would train 101 networks.

dataset:
  _target_: ovnni.data.formats.cifar.load_100
  root: ${paths.data}
