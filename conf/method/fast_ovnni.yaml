fast_ovnni:
  prototypes: 64 # For each class.
  slope: 7
  smooth: true # Blur the confidence of pixels a little.
