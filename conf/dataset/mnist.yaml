_target_: ovnni.data.mnist.load
name: mnist
root: ${paths.data}
cache: ${paths.store}/constructed
outliers: [notmnist, fashion_mnist]
swap_splits: false
