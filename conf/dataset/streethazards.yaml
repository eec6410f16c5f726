# @package _global_
defaults:
  - override /architecture: pspnet
  - override /recipe: pspnet
  - override /method: [mcp, ova, ovnni]

dataset:
  _target_: ovnni.data.formats.streethazards.load
  root: ${paths.data}/StreetHazards
  size: [540, 960]
