# Repeat this fit with `toccf train -c` and this file.
data:
  name: demo
  split: chronological
  repeats: keep
  events: 1500
  users: 120
  items: 30
seed: 0
seeds: 1
models:
  icf-cosine:
    kind: icf-cosine
    decay: none
    scale: null
    power: 0.5
    normalize: false
    history_half_life: null
    neighbors: 20
