ova: {}
