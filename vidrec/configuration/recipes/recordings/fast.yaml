fusion: fitted
streams:
  # ResNet-18 alone, with small images, one pair of frames per step, and two heads per stream.
  rgb:
    input: rgb
    backbone: {name: resnet18.a1_in1k, layers: [2, 3], size: 96, precision: auto, revision: 491b427b45c94c7fb0e78b5474cc919aff584bbf}
    sampling: {whole_frame: true}
    finetune: null
    head: {name: temporal, rate: 0.003, epochs: 20, dropout: 0.7, weight_decay: 0.01, folds: 2, novelty: 0.1}
    weight: 1.0
  flow:
    input: flow
    backbone: {name: resnet18.a1_in1k, layers: [2, 3], size: 96, flow: motion, precision: auto, revision: 491b427b45c94c7fb0e78b5474cc919aff584bbf}
    sampling: {length: 1, whole_frame: true}
    finetune: null
    head: {name: temporal, rate: 0.003, epochs: 20, dropout: 0.5, weight_decay: 0.01, folds: 2}
    weight: 1.0
