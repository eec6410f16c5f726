mahalanobis_pp: {}
