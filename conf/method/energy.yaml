energy: {}
