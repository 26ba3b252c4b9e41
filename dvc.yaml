# vidrec's stages. Settings are in params.yaml. Frames and flow live in the cache, not under DVC;
# the stages that make them give DVC an index. Without `persist`, DVC would delete an output before
# its stage could check it for edits.
stages:
  scan:
    cmd: vidrec scan
    always_changed: true
    params: [videos, labels, group_pattern, columns, test_share, test_column, test_values, seed]
    outs:
      - artifacts/manifest.csv: {persist: true}
      - artifacts/scan.json: {persist: true}

  decode:
    cmd: vidrec decode
    deps: [artifacts/manifest.csv, artifacts/scan.json]
    params: [fps, short_side, keep_frames, max_failed]
    outs:
      - artifacts/decode.csv: {persist: true}

  extract-flow:
    cmd: vidrec extract-flow
    deps: [artifacts/manifest.csv, artifacts/scan.json, artifacts/decode.csv]
    params: [fps, short_side, keep_frames, flow]
    outs:
      - artifacts/flow.csv: {persist: true}

  finetune:
    foreach: ${streams}
    do:
      cmd: vidrec finetune --stream ${key}
      deps: [artifacts/manifest.csv, artifacts/scan.json, artifacts/decode.csv, artifacts/flow.csv]
      params:
        - fps
        - short_side
        - keep_frames
        - flow
        - seed
        - streams.${key}.input
        - streams.${key}.backbone
        - streams.${key}.sampling
        - streams.${key}.finetune
      outs:
        - artifacts/weights/${key}: {persist: true}

  extract-features:
    foreach: ${streams}
    do:
      cmd: vidrec extract-features --stream ${key}
      deps:
        - artifacts/manifest.csv
        - artifacts/scan.json
        - artifacts/decode.csv
        - artifacts/flow.csv
        - artifacts/weights/${key}
      params:
        - fps
        - short_side
        - keep_frames
        - flow
        - streams.${key}.input
        - streams.${key}.backbone
        - streams.${key}.sampling
      outs:
        - artifacts/features/${key}: {persist: true}

  train-head:
    foreach: ${streams}
    do:
      cmd: vidrec train-head --stream ${key}
      deps:
        - artifacts/manifest.csv
        - artifacts/scan.json
        - artifacts/weights/${key}
        - artifacts/features/${key}
      params:
        - seed
        - streams.${key}.head
      outs:
        - artifacts/heads/${key}: {persist: true}

  evaluate:
    cmd: vidrec evaluate
    deps: [artifacts/manifest.csv, artifacts/scan.json, artifacts/heads]
    params: [streams, fusion]
    outs:
      - artifacts/predictions.csv: {persist: true}
      - artifacts/suspects.csv: {persist: true}
      - artifacts/report.html: {persist: true}
      - artifacts/model: {persist: true}
      - artifacts/plots: {persist: true}
      - artifacts/metrics.json: {cache: false, persist: true}
    metrics:
      - artifacts/summary.json: {cache: false, persist: true}

plots:
  - artifacts/plots/confusion.csv:
      template: confusion
      x: predicted
      y: label
  - artifacts/plots/training.csv:
      template: scatter
      x: epoch
      y: held_out_top1
