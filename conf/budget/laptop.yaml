# @package _global_
# What a laptop can afford depends on the recipe. Small recipes stay as they are.
defaults:
  - optional laptop@_global_: ${recipe}

budget: laptop
