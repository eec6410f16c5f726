mahalanobis:
  samples: 20000
