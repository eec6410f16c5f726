plane:
  size: 50
  wide: 20000
