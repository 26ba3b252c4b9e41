# vidrec's settings. docs/settings.md explains each key, and lists those that are left out here.
version: 1
recipe: default       # to change it: vidrec run --recipe NAME
streams_from: default
task: recordings      # clips: a label for each video; recordings: labels along them
unlabelled: background  # a recording's time without a label: background or ignore
step: 0.25            # seconds between a recording's features
videos: videos
labels: bouts.csv     # a file or folder, or a list of them; null: folders name the classes
annotations: {}       # choose tiers, subjects or behaviours; merge or drop labels with rename
group_pattern: null   # a regular expression on the path; videos that match alike stay on one side
columns: {}           # more such patterns, as in {view: 'cam\d'}
find_groups: true     # without given groups, find them by the videos' names and look
test_share: null      # null: cross-validate a small set, and hold a fifth of a large one out
test_column: null     # or hold out by a column: the test_values together, else each value in turn
test_values: null
seed: 0
max_failed: 0.1

fps: 30
short_side: 128
keep_frames: true     # used: those that the streams read; true: all; false: none
scaling: exact        # quick never enlarges; exact always scales to short_side
region: null          # [left, top, right, bottom] of the arena or desk, in pixels or from 0 to 1
flow:
  pairs: used         # used: those that the streams read; all: every pair
  short_side: null    # at which it is solved; null: that of the frames

fusion: fitted
streams:
  # ResNet-18's middle stages, which see shapes more than objects, on frames and on flow.
  rgb:
    input: rgb
    backbone: {name: resnet18.a1_in1k, layers: [2, 3], size: 160, precision: auto}
    sampling: {whole_frame: true}
    finetune: null
    head: {name: temporal, rate: 0.003, epochs: 20, dropout: 0.7, weight_decay: 0.01, folds: 4}
    weight: 1.0
  flow:
    input: flow
    backbone: {name: resnet18.a1_in1k, layers: [2, 3], size: 128, flow: motion, precision: auto}
    sampling: {length: 3, whole_frame: true}
    finetune: null
    head: {name: temporal, rate: 0.003, epochs: 20, dropout: 0.5, weight_decay: 0.01, folds: 4}
    weight: 1.0
