_target_: ovnni.data.formats.mnist.load
name: mnist
root: ${paths.data}
cache: ${paths.store}/constructed
outliers: [notmnist, fashion_mnist]
swap_splits: false
