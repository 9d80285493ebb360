# Repeat this fit with `toccf train --final -c` and this file.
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
  tsl:
    kind: tsl
    decay: inverse
    scale: 1.0
    power: 0.5
    normalize: false
    d: 4
    gamma: 0.01
    alpha: 0.01
    T: 3
    history_half_life: null
    rho: 3
    negatives: uniform
