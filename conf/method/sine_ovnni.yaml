sine_ovnni:
  size: 1 # Of the all-vs-all factor.
