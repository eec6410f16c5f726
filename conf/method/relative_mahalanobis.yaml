relative_mahalanobis:
  unit_length: true
