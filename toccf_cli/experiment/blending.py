def blend_components(*a):
    raise NotImplementedError


def learn_blend(*a):
    raise NotImplementedError
