# What a log's signals are worth, for a data set that was prepared with --target:
#   toccf backtest -c configs/signals.yaml --folds 8
models:
  recently-seen: {}
  tsl: {signal_weight: 0.0, grid: {alpha: [0.001, 0.01, 0.1], T: [30, 100, 300]}}
  tsl-signals:
    kind: tsl
    grid: {alpha: [0.001, 0.01, 0.1], T: [30, 100, 300], signal_weight: [0.1, 0.5]}
  ranker: {}
  ranker-targets: {kind: ranker, signals: false}
