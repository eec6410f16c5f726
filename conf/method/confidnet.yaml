confidnet: {}
