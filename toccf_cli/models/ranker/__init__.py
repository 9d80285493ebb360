"""`ranker` gathers candidates from cheap models, and orders them with boosted trees.

The trees learn from cuts, which are earlier moments in the training events. The features come from
the events before a cut, and the labels are what users chose after it. Ages are measured in periods,
each of which is one horizon long. `model.py` is the place to start reading.
"""
