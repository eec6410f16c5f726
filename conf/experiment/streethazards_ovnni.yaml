# @package _global_
defaults:
  - override /dataset: streethazards

name: streethazards_ovnni
paper: ovnni_streethazards
