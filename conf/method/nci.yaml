nci:
  alpha: 1.0e-4
