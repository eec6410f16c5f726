regression:
  size: 8
