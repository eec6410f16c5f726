knn:
  samples: 20000
  k: 5
