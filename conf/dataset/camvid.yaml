# @package _global_
defaults:
  - override /architecture: enet
  - override /recipe: enet
  - override /method: [mcp, ova, ovnni]

dataset:
  _target_: ovnni.data.formats.camvid.load
  root: ${paths.data}/CamVid
  held_out: [car, pedestrian, bicyclist]
  size: [360, 480]
