react:
  quantile: 0.9
