# @package _global_
defaults:
  - override /architecture: pspnet
  - override /recipe: pspnet
  - override /method: [mcp, ova, ovnni]

dataset:
  _target_: ovnni.data.formats.bdd.load
  root: ${paths.data}/bdd100k
  held_out: [train, motorcycle] # The later benchmark adds bicycle.
  size: [540, 960]
