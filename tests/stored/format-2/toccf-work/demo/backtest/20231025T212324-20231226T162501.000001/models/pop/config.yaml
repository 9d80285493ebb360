# Repeat this fit with `toccf train -c` and this file.
data:
  name: demo
  split: chronological
  valid_from: '2023-09-14T08:56:07+00:00'
  test_from: '2023-10-25T21:23:24+00:00'
  test_until: '2023-12-26T16:25:01.000001+00:00'
  repeats: keep
  events: 1500
  users: 120
  items: 30
seed: 0
seeds: 1
models:
  pop:
    kind: pop
