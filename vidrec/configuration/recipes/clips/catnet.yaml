fusion: fixed
streams:
  # CatNet as published (Liu, Wang and Zheng, 2018), with the training of Temporal Segment Networks.
  # It needs a GPU, and BN-Inception's ImageNet weights from
  # github.com/Cadene/pretrained-models.pytorch. The head `catnet` is the form with a softmax.
  # The paper also mirrors videos. Where no class depends on left and right, set `flip: true`
  # and `crops: 10` to do the same.
  rgb:
    input: rgb
    backbone: {name: bninception, weights: weights/bn_inception-52deb4733.pth, precision: null}
    sampling: {snippets: 25, crops: 5, whole_frame: false, augment: 0}
    finetune:
      {head: catnet-printed, optimizer: sgd, schedule: steps, rate: 0.001, epochs: 80, batch: 32,
       dropout: 0.8, weight_decay: 0.0005, segments: 3, partial_bn: true}
    head: {name: catnet-printed, rate: 0.003, epochs: 20, dropout: 0.8, weight_decay: 0.01}
    weight: 1.0
  flow:
    input: flow
    backbone: {name: bninception, weights: weights/bn_inception-52deb4733.pth, flow: stack, precision: null}
    sampling: {snippets: 25, crops: 5, whole_frame: false, augment: 0}
    finetune:
      {head: catnet-printed, optimizer: sgd, schedule: steps, rate: 0.001, epochs: 340, batch: 32,
       dropout: 0.7, weight_decay: 0.0005, segments: 3, partial_bn: true}
    head: {name: catnet-printed, rate: 0.003, epochs: 20, dropout: 0.7, weight_decay: 0.01}
    weight: 1.5
