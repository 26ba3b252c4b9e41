# vidrec's settings. docs/settings.md explains each key, and lists those that are left out here.
version: 1
recipe: fast
videos: videos
labels: null          # a table or a folder of official lists; null: folders name the classes
group_pattern: null   # a regular expression on the path; videos that match alike stay on one side
columns: {}           # more such patterns, as in {view: 'cam\d'}
test_share: 0.2
test_column: null     # or hold out by a column: the test_values together, else each value in turn
test_values: null
seed: 0
max_failed: 0.1

fps: 25
short_side: 256
keep_frames: true
flow:
  pairs: all          # or `used`: only those that the streams' snippets need

# ResNet-18 on frames, and on flow drawn as a picture. Both are frozen.
fusion: fitted
streams:
  rgb:
    input: rgb
    backbone: {name: resnet18.a1_in1k}
    sampling: {snippets: 8, crops: 1, whole_frame: false, augment: 0}
    finetune: null
    head: {name: catnet, rate: 0.003, epochs: 20, dropout: 0.5, weight_decay: 0.01}
    weight: 1.0
  flow:
    input: flow
    backbone: {name: resnet18.a1_in1k, flow: picture}
    sampling: {snippets: 16, crops: 1, whole_frame: false, augment: 0}
    finetune: null
    head: {name: catnet, rate: 0.003, epochs: 20, dropout: 0.5, weight_decay: 0.01}
    weight: 1.5
