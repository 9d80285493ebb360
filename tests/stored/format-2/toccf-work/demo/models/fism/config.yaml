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
  fism:
    kind: fism
    decay: none
    scale: null
    power: 0.5
    normalize: false
    d: 4
    gamma: 0.01
    alpha: 0.012520653814999465
    T: 4
    history_half_life: null
    rho: 3
    negatives: uniform
