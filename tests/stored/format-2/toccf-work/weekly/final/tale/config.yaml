# Repeat this fit with `toccf train --final -c` and this file.
data:
  name: weekly
  from:
  - '/project/orders'
  split: chronological
  horizon: '4w'
  repeats: keep
seed: 0
seeds: 1
models:
  tale:
    kind: tale
    reach: 30
    step_decay: 0.9
    gap_scale: 1.0
    gap_floor: 0.4
    history_decay: 0.6
    regularization: 100.0
    source_beta: 0.15
    beta: 0.0
    trend_days: null
    max_items: 20000
