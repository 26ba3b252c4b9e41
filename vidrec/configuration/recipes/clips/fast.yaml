fusion: fitted
streams:
  # ResNet-18 on frames, and on flow drawn as a picture. Both are frozen.
  rgb:
    input: rgb
    backbone: {name: resnet18.a1_in1k, precision: auto, revision: 491b427b45c94c7fb0e78b5474cc919aff584bbf}
    sampling: {snippets: 8, crops: 1, whole_frame: true, near: true, augment: 0}
    finetune: null
    head: {name: adaptive, rate: 0.003, epochs: 20, dropout: 0.5, weight_decay: 0.01}
    weight: 1.0
  flow:
    input: flow
    backbone: {name: resnet18.a1_in1k, flow: picture, size: 128, precision: auto, revision: 491b427b45c94c7fb0e78b5474cc919aff584bbf}
    sampling: {snippets: 16, crops: 1, whole_frame: true, near: true, augment: 0}
    finetune: null
    head: {name: adaptive, rate: 0.003, epochs: 20, dropout: 0.5, weight_decay: 0.01}
    weight: 1.5
