# @package _global_
defaults:
  - override /dataset: camvid

name: camvid_ovnni
paper: ovnni_camvid
