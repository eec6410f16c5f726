library: smp
model: tu-resnet18.a1_in1k
pretrained: true
layers: [-3, -2, -1]
