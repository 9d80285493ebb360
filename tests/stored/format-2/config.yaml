seeds: 2
models:
  trending: {}
  buy-again: {}
  icf-cosine: {}
  bpr: {d: 4, grid: {T: [3, 6]}}
  tsl: {d: 4, grid: {T: [3, 6]}}
  recent: {kind: fism, d: 4, T: 3, history_half_life: 9, grid: {}}
  ease: {grid: {}}
  ials: {d: 4, T: 2, grid: {}}
  blend: {components: [tsl, ease]}
