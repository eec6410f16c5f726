sine_ovnni:
  size: 5 # Sine members in the all-vs-all factor.
  sine_one_vs_all: false
