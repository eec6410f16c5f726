laplace: {}
