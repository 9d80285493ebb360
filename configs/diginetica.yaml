# Session models on Diginetica, under the protocol of SR-GNN (Wu et al., 2019):
#   toccf run configs/diginetica.yaml --from views.csv.gz
# The file holds that paper's sessions, with a session, an item and a time in each row, and with its
# test sessions from 2016-05-25 on. The table then has 60,858 targets.

data:
  name: diginetica
  user: session
  split: next-item
  targets: every
  valid_from: 2016-05-18
  test_from: 2016-05-25
  ties: file
  repeats: keep

models:
  trending: {}
  buy-again: {}
  markov: {grid: {backward: [0.3, 1.0]}}
  sknn: {grid: {half_life: [27.0, 81.0, null]}}
  ranker: {}

tune: {metric: hr@20}

evaluate:
  k: [20]
  metric: [hr, mrr]
  baseline: best
  published:
    - model: SR-GNN
      source: as later papers quote it
      figures: {hr@20: 0.5073, mrr@20: 0.1759}
    - model: SGNN-HN
      source: as later papers quote it
      figures: {hr@20: 0.5567, mrr@20: 0.1912}
