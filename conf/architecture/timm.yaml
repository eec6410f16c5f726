name: timm
model: resnet18.a1_in1k
pretrained: true
dropout: 0
