# Next-basket models on Ta-Feng, as prepared by Li, Jullien, Ariannezhad and de Rijke (2023):
#   toccf run configs/tafeng.yaml --from baskets.csv.gz
# The file has a user, a basket, an item and a date in each row, for 13,858 users and 11,997 items.

data: {name: tafeng, order: basket, split: last-basket, repeats: keep}

models:
  pop: {}
  trending: {}
  buy-again: {}
  tifu-knn: {grid: {history_share: [0.1, 0.2, 0.7]}}
  ranker: {}

tune: {metric: recall@10}

evaluate:
  k: [10]
  metric: [recall, ndcg]
  baseline: best
  published:
    - model: TIFU-KNN
      source: as later papers quote it
      figures: {recall@10: 0.125}
      differences: &split-by-users >-
        Those figures are for the last baskets of a random fifth of the users, after learning from
        the other users. Here every user's last basket is scored, and none of them is learnt from.
    - model: DNNTSP
      source: as later papers quote it
      figures: {recall@10: 0.153}
      differences: *split-by-users
