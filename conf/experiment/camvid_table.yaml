# @package _global_
defaults:
  - override /dataset: camvid
  - override /method:
      [mcp, mc_dropout, deep_ensemble, tradi, odin, confidnet, ova, ovnni, sine_ensemble]

name: camvid_table
paper: ovnni_camvid
