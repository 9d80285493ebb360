# Every kind of model, with time weights, and their blend, on any prepared log:
#   toccf run configs/best.yaml -d NAME
# Time scales are not listed here, since their grids follow the log's own span.

models:
  pop: {}
  trending: {}
  crowd: {}
  icf-jaccard: {}
  icf-cosine: {}
  bpr: {}
  fism: {}
  tsl: {}
  icf-timed: {kind: icf-cosine, neighbors: 100, grid: [scale, history_half_life]}
  bpr-timed: {kind: bpr, normalize: true, grid: [scale, alpha]}
  tsl-scaled: {kind: tsl, decay: exponential, normalize: true, grid: [scale, alpha]}
  ease: {}
  ials: {}
  rp3beta: {}
  blend: {}
