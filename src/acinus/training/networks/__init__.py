"""The trainable networks. Each defines its crops, loss and learning rates (see `base.TrainableNetwork`).

The names of the attributes that hold layers or buffers are the keys of stored weights, and must not change.
"""
