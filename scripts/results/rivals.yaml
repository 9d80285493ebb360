# The models of the weekly comparison. The costly ones have narrower grids than their own.
models:
  pop: {}
  trending: {}
  crowd: {}
  icf-cosine: {}
  tsl: {grid: [alpha]}
  ease: {max_items: 4000, grid: [scale]}
  ials: {d: 32, T: 8, grid: [scale]}
  rp3beta: {}
  markov: {grid: {backward: auto, gap_floor: [0.4, 1.0], history_decay: auto}}
  blend: {}
  ranker: {}
