nnguide:
  k: 10
