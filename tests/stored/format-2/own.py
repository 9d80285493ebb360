import numpy as np

import toccf_cli as toccf


def fit(params, log, seed):
    return toccf.Popularity(np.bincount(log.items, minlength=log.n_items))


MODEL = toccf.define_model(toccf.Params, fit, random=False)
