simplex: {}
