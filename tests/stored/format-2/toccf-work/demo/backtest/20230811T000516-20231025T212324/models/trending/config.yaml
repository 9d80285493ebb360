# Repeat this fit with `toccf train -c` and this file.
data:
  name: demo
  split: chronological
  valid_from: '2023-07-06T03:15:14+00:00'
  test_from: '2023-08-11T00:05:16+00:00'
  test_until: '2023-10-25T21:23:24+00:00'
  repeats: keep
  events: 1500
  users: 120
  items: 30
seed: 0
seeds: 1
models:
  trending:
    kind: trending
    half_life: 27.0
