"""The ops inside a transformers model.

The model's config is never changed, because models compute other things under other names of
attention. Each kind of layer has a `why_left`, which gives None only for a module that is known to
compute what the op does, and a forward that hands any call it cannot take to the stock code.
"""
